"""Restoring the course's real exercises."""

import copy
import random
import re

import nbformat
import pytest

from coda_mini.workshop import notebook_io, stubs
from coda_mini.workshop.reset import UnknownExercise, stub
from coda_mini.workshop.restore_cells import restore
from tests.notebooks.course import SOLUTIONS, each


def sources(notebook):
    return [cell["source"] for cell in notebook["cells"]]


def answered(path):
    """The exercises, and the same with every answer filled in."""
    fresh = stubs.generate(path)
    worked = copy.deepcopy(fresh)
    for mine, given in zip(stubs.exercises_in(worked), stubs.exercises_in(notebook_io.read(path)), strict=True):
        # A top-level `print` is no part of an answer, and so would be kept.
        mine.answer["source"] = re.sub(r"(?m)^( *###|print\().*\n?", "", given.answer["source"]).rstrip()
    return fresh, worked


@each(SOLUTIONS)
@pytest.mark.parametrize("keeps_ids", [True, False])
def test_resetting_every_answer_gives_the_untouched_notebook(path, keeps_ids):
    fresh, worked = answered(path)
    for cell in [] if keeps_ids else worked["cells"]:
        cell.update(id=f"other-{cell['id']}", metadata={})
    for exercise in stubs.exercises_in(fresh):
        restore(worked, fresh, exercise)
    assert sources(worked) == sources(fresh)


@each(SOLUTIONS)
def test_a_deleted_exercise_comes_back_whole_and_in_its_place(path):
    fresh = stubs.generate(path)
    for exercise in stubs.exercises_in(fresh):
        end = fresh["cells"].index(exercise.check) + 1
        heading = max(index for index, text in enumerate(sources(fresh)[:end]) if text.startswith("## "))
        for gone in (range(heading, end), [heading]):
            worked = copy.deepcopy(fresh)
            worked["cells"] = [cell for index, cell in enumerate(worked["cells"]) if index not in gone]
            restore(worked, fresh, exercise)
            assert sources(worked) == sources(fresh)


def merge_split_or_delete(cells, rng):
    at = rng.randrange(len(cells) - 1)
    cell, lines = cells[at], cells[at]["source"].split("\n")
    match rng.choice(["merge", "merge", "split", "delete"]):
        case "merge":
            kept = rng.choice(cells[at : at + 2])
            cells[at : at + 2] = [{**kept, "source": f"{cell['source']}\n\n{cells[at + 1]['source']}"}]
        case "split":
            cut = rng.randrange(len(lines))
            second = {**cell, "id": f"split-{rng.getrandbits(32)}", "source": "\n".join(lines[cut:])}
            cells[at : at + 1] = [{**cell, "source": "\n".join(lines[:cut])}, second]
        case "delete":
            del cells[at]


@each(SOLUTIONS)
def test_however_cells_were_merged_split_or_deleted_no_other_answer_loses_a_line(path):
    fresh, whole = answered(path)
    rng = random.Random(path.name)
    for _ in range(12):
        exercise, worked = rng.choice(stubs.exercises_in(fresh)), copy.deepcopy(whole)
        others = [other.answer for other in stubs.exercises_in(worked) if other.id != exercise.id]
        for answer in others:
            answer["source"] = "\n".join(line and f"{line}  # mine" for line in answer["source"].split("\n"))
        for _ in range(rng.randrange(1, 9)):
            merge_split_or_delete(worked["cells"], rng)
        before = [line for line in "\n".join(sources(worked)).split("\n") if line.endswith("# mine")]

        restore(worked, fresh, exercise)

        assert [line for line in "\n".join(sources(worked)).split("\n") if line.endswith("# mine")] == before
        at = sources(worked).index(exercise.answer["source"])
        assert sources(worked)[at + 1] == exercise.check["source"]
    nbformat.validate(worked)


@each(SOLUTIONS)
def test_the_exercises_say_how_to_start_again(path):
    fresh = stubs.generate(path)
    first = stubs.exercises_in(fresh)[0].id
    assert f'coda.stub("{first}")' in sources(fresh)[0] and f"coda-mini reset {first}" in sources(fresh)[0]


def test_outside_a_notebook_the_stub_is_printed(capsys):
    exercise = stubs.exercises_in(stubs.generate(SOLUTIONS[0]))[0]
    stub(exercise.id)
    assert capsys.readouterr().out == f"{exercise.answer['source']}\n"
    with pytest.raises(UnknownExercise, match=f"Did you mean {exercise.id}"):
        stub(exercise.id[:-1])
