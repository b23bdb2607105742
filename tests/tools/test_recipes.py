"""The manual's recipes for authors, followed as they are written."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from coda_mini.course.blanks import has_blank
from coda_mini.workshop import notebook_io, stubs
from tests.manual.pages import blocks
from tests.notebooks.course import ROOT
from tests.sample_course import cell

STUBS = blocks("exercises.md", "python", under="Stubs")


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "my clone"
    for part in ("coda_mini", "tools", "tests", "lessons", "solutions"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


def run(line, clone):
    words = shlex.split(line)
    command = [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words])]
    done = subprocess.run(command, cwd=clone, env=os.environ | {"PYTHONPATH": str(clone)}, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


@pytest.mark.slow
def test_adding_an_exercise(clone):
    specification, _, answer, check = blocks("exercises.md", "python", under="Set an exercise of your own")
    specification = specification.replace('lesson="week3"', 'lesson="03_reductions_in_pieces"')
    answers, commands = blocks("development.md", under="Add an exercise to the course")
    (clone / "coda_mini/course/exercises/unit_rows.py").write_text(specification)
    (clone / "tests/course/exercises/answers_unit_rows.py").write_text(answers)
    path = clone / "solutions/03_reductions_in_pieces.ipynb"
    solutions = notebook_io.read(path)
    solutions["cells"] += [cell(answer, "answer"), cell(check, "check")]
    notebook_io.write(path, solutions)

    build, test = commands.splitlines()
    run(build, clone)
    assert " passed" in run(test, clone)
    assert "unit-rows: passed" in path.read_text(encoding="utf-8")
    added = stubs.exercises_in(notebook_io.read(clone / "exercises" / path.name))[-1]
    assert (added.id, added.answer["source"]) == ("unit-rows", f"def unit_rows(x):\n    {stubs.BLANK}")


@pytest.mark.slow
def test_editing_a_lesson_as_text_loses_no_cell_tag_or_speaker_note(clone):
    pytest.importorskip("jupytext")
    to_text, build, _ = blocks("development.md", "sh")[0].replace("/tmp/", "").splitlines()
    path = clone / "lessons/04_your_first_kernel.ipynb"
    before = notebook_io.read(path)["cells"]
    run(to_text, clone)
    run(f"{build} --no-run", clone)
    after = notebook_io.read(path)["cells"]
    assert [(one["source"], one["metadata"]) for one in after] == [(one["source"], one["metadata"]) for one in before]


@pytest.mark.parametrize("answer", STUBS, ids=["placeholder", "code to mend"])
def test_each_example_of_a_stub_has_a_blank_and_no_solution(answer):
    solution = answer.partition(stubs.BEGIN)[2].split("\n")[1]
    assert has_blank(stubs.stub(answer)) and solution not in stubs.stub(answer)
