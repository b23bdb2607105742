import json
import random
import shutil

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


def sources_after_reset(path, cells, exercise="doubling"):
    """`cells` take the place of the notebook's. A number is one of its present cells, and text a new code cell."""
    worked = notebook_io.read(path)
    given = [worked["cells"][each] if isinstance(each, int) else cell(each) for each in cells]
    notebook_io.write(path, {**worked, "cells": given})
    reset_exercise(exercise, path.parent.parent)
    return [each["source"] for each in notebook_io.read(path)["cells"]][1:]


ANSWER, OTHER, OTHER_CHECK = "def double(x):\n    return 3 * x", "size = 7", 'coda.check("sizing", size)'
HELPER = "@jit\ndef twice(x):\n    return x + x"
USES_HELPER = "def double(x):\n    return twice(x)"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([f"{ANSWER}\n\n{OTHER}", CHECK, OTHER_CHECK], [STUB, CHECK, OTHER, OTHER_CHECK]),
        ([f"{OTHER}\n\n{ANSWER}", OTHER_CHECK, CHECK], [OTHER, STUB, CHECK, OTHER_CHECK]),
        ([f"{ANSWER}\n{CHECK}\n{OTHER}\n{OTHER_CHECK}"], [STUB, CHECK, f"{OTHER}\n{OTHER_CHECK}"]),
        ([ANSWER, f"{CHECK}\n\n{OTHER}"], [STUB, CHECK, OTHER]),
        ([f"def double(x:\nreturn (x\n{OTHER} +", CHECK], [STUB, CHECK, f"{OTHER} +"]),
        ([f"# Ask why\n{ANSWER}\n%time double(2)", CHECK], ["# Ask why", STUB, CHECK, "%time double(2)"]),
        (['def double(x):\n    return """\nsize = 1\n"""', CHECK], [STUB, CHECK]),
        (["@jit", "def double(x):\n    y = x", "    return y", CHECK], [STUB, CHECK]),
        ([HELPER, USES_HELPER, CHECK], [STUB, CHECK]),
        ([HELPER, USES_HELPER, CHECK, "size = twice(2)"], [HELPER, STUB, CHECK, "size = twice(2)"]),
        ([ANSWER, CHECK, "double = 'scratch'"], [STUB, CHECK, "double = 'scratch'"]),
    ],
    ids=[
        "two answers",
        "two answers, this one second",
        "all in one cell",
        "another answer in the check's cell",
        "neither is Python",
        "a comment and a magic",
        "a string that looks like code",
        "split",
        "its own helper",
        "a shared helper",
        "its name reused later",
    ],
)
def test_only_the_exercises_own_statements_are_replaced(path, cells, expected):
    assert sources_after_reset(path, [0, *cells]) == expected


def test_another_answer_typed_over_the_stub_is_kept(path):
    edit(path, "def double(x):\n    return 3 * x", "size = 8")
    assert sources_after_reset(path, [0, 1, 2, 4]) == ["size = 8", STUB, CHECK, OTHER_CHECK]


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


@pytest.mark.parametrize(
    ("word", "lesson"),
    [
        ("01", "01_sample"),
        ("1", "01_sample"),
        ("01b", "01b_more"),
        ("1B", "01b_more"),
        (f"exercises/{NAME}", "01_sample"),
    ],
)
def test_a_lessons_number_lists_its_ids(path, word, lesson):
    more = shutil.copy(course_copy.SOURCE / "solutions" / NAME, course_copy.SOURCE / "solutions" / "01b_more.ipynb")
    edit(more, '"sizing"', '"resizing"')
    last = "resizing" if lesson == "01b_more" else "sizing"
    with pytest.raises(course_copy.WorkspaceError, match=f"Those of {lesson} are:\n  1. doubling\n  2. {last}$"):
        reset_exercise(word, path.parent.parent)


def test_an_instructors_notebook_does_not_offer_the_courses_commands(path):
    assert "coda.stub" not in path.read_text()
