import json
import random

import pytest

from coda_mini.workshop import course_copy, notebook_io
from coda_mini.workshop.reset import reset_exercise
from tests.mishaps import scramble
from tests.sample_course import NAME, cell, edit, write_course

STUB, CHECK = "def double(x):\n    ...  # YOUR CODE HERE", 'coda.check("doubling", double)'


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(course_copy, "SOURCE", write_course(tmp_path))
    path = tmp_path / "exercises" / NAME
    edit(path, "...  # YOUR CODE HERE", "return 3 * x")
    edit(path, "size = ...", "size = 7")
    return path


def saved_elsewhere(cells):
    return [{**{key: value for key, value in each.items() if key != "id"}, "metadata": {}} for each in cells]


@pytest.mark.parametrize(
    "change",
    [
        lambda cells: cells,
        saved_elsewhere,
        lambda cells: [cells[0], {**cells[1], "source": "oops"}, *cells[2:]],
        lambda cells: [cells[0], *cells[2:]],
        lambda cells: [*cells[:2], *cells[3:]],
        lambda cells: [cells[0], *cells[3:]],
        lambda cells: [cells[0], *cells[3:], *cells[1:3]],
        lambda cells: [cells[0], {**cells[1], "source": f"{cells[1]['source']}\n{CHECK}"}, *cells[3:]],
    ],
    ids=["as is", "no ids or tags", "overtyped", "no answer", "no check", "neither", "moved", "merged"],
)
def test_one_exercise_is_restored_and_the_rest_kept(path, change):
    worked = notebook_io.read(path)
    notebook_io.write(path, {**worked, "cells": [*change(worked["cells"]), cell("print(double(2))")]})
    before = path.read_bytes()

    _, backup = reset_exercise("doubling", path.parent.parent)

    sources = [each["source"] for each in notebook_io.read(path)["cells"]]
    assert sources[sources.index(STUB) + 1] == CHECK
    others = [source for source in sources if source not in (STUB, CHECK)]
    assert others == ["# Größe: γ", "size = 7", 'coda.check("sizing", size)', "print(double(2))"]
    assert len(sources) == 6
    assert backup.read_bytes() == before


def test_a_second_reset_keeps_the_first_backup(path):
    _, first = reset_exercise("doubling", path.parent.parent)
    reset_exercise("doubling", path.parent.parent)
    assert "3 * x" in first.read_text()


def test_a_damaged_notebook_is_left_alone_and_a_missing_one_made_again(path):
    path.write_text('{"cells": [')
    with pytest.raises(notebook_io.NotebookError, match="move it away"):
        reset_exercise("doubling", path.parent.parent)
    assert path.read_text() == '{"cells": ['
    path.unlink()
    assert reset_exercise("doubling", path.parent.parent) == (path, None)
    assert notebook_io.read(path)["cells"][1]["source"] == STUB


def test_a_restored_cell_has_an_id_of_its_own(path):
    worked = notebook_io.read(path)
    worked["cells"][0]["id"] = worked["cells"].pop(2)["id"]
    notebook_io.write(path, worked)
    reset_exercise("doubling", path.parent.parent)
    assert len({each["id"] for each in notebook_io.read(path)["cells"]}) == 5


def test_random_damage_gives_the_stub_or_a_message_and_loses_nothing(path):
    worked, rng, outcomes = json.loads(path.read_bytes()), random.Random(0), set()
    for _ in range(150):
        path.write_text(before := json.dumps(scramble(worked, rng)))
        try:
            _, kept = reset_exercise("doubling", path.parent.parent)
            assert STUB in [each["source"] for each in notebook_io.read(path)["cells"]]
        except notebook_io.NotebookError:
            kept = path
        assert kept.read_text() == before
        outcomes.add(kept == path)
    assert outcomes == {True, False}
