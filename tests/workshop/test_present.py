import ast
import json

import pytest
from typer.testing import CliRunner

from coda_mini import cli
from coda_mini.course.lessons import LESSONS, Lesson
from coda_mini.workshop import course_copy, html_rendering, lab, notebook_io, present

MINUTES = {lesson.number: lesson.minutes for lesson in LESSONS} | {present.TALK: 20}


def cells(name):
    return notebook_io.read(course_copy.SOURCE / present.find(name))["cells"]


def invoke(*arguments):
    return CliRunner().invoke(cli.app, ["present", *arguments])


@pytest.mark.parametrize(
    "name", ["7", "07", " 07 ", "07_rmsnorm_without_a_kernel", "lessons/07_rmsnorm_without_a_kernel.ipynb"]
)
def test_a_lesson_is_found_however_it_is_named(name):
    assert present.find(name) == "lessons/07_rmsnorm_without_a_kernel.ipynb"


@pytest.mark.parametrize(("name", "stem"), [("05", "05_b"), ("5", "05_b"), ("05b", "05b_a"), ("5B", "05b_a")])
def test_a_letter_is_part_of_a_lessons_number(name, stem, monkeypatch):
    monkeypatch.setattr(present, "LESSONS", [Lesson(stem, "", 5, "", "") for stem in ("05b_a", "05_b", "05c_c")])
    assert present.find(name) == f"lessons/{stem}.ipynb"


@pytest.mark.parametrize("name", ["", "07z", "99", "007", "rope", "../pyproject.toml"])
def test_an_unknown_lesson_is_refused_before_anything_is_copied(name, monkeypatch, tmp_path):
    monkeypatch.setattr(course_copy, "find", lambda: tmp_path / "course")
    result = invoke(name)
    assert result.exit_code == 1
    assert f"a number from 00 to {LESSONS[-1].number}, or talk" in result.output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", MINUTES)
def test_notes_fill_the_lessons_time_and_give_questions(name):
    shows = [cell["metadata"].get("slideshow", {}) for cell in cells(name)]
    notes = [show["notes"] for show in shows if "notes" in show]
    assert sum(note["minutes"] for note in notes) == MINUTES[name]
    assert sum(set(note) == {"minutes", *present.NOTE_LABELS} for note in notes) >= 5
    assert "notes" in shows[0]
    assert all(show["slide_type"] == "slide" for show in shows if "notes" in show)
    # jupyterlab-deck shows a blank for the first, and a learner would have to read the second.
    assert not {"-", "notes"} & {show.get("slide_type") for show in shows}


def test_notes_are_printed_with_running_minutes_and_no_copy_is_made(monkeypatch, tmp_path):
    monkeypatch.setattr(course_copy, "find", lambda: tmp_path / "course")
    result = invoke("talk", "--notes")
    assert result.output.startswith("Slide 1, minutes 0 to 1: A Transformer block")
    assert "minutes 19 to 20: Takeaway" in result.output
    assert "  Usual misconception: " in result.output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("notes", "heading", "text"),
    [
        ({"ask": "Why?"}, "Slide 1: Tiles", "Ask: Why?"),
        ({"minutes": None, "ask": "Why?", "answer": None}, "Slide 1: Tiles", "Ask: Why?"),
        ({"minutes": "2.5", "answer": 42}, "Slide 1, minutes 0 to 2.5: Tiles", "Answer: 42"),
        ({"minutes": "a few", "demo": ["Drag", "it."]}, "Slide 1: Tiles", "Demo: Drag it."),
        ("Go slowly.", "Slide 1: Tiles", "Note: Go slowly."),
    ],
)
def test_notes_as_people_type_them_are_printed_and_exported(notes, heading, text, tmp_path):
    cells = [
        {"cell_type": "markdown", "source": "## Tiles", "metadata": {"slideshow": {"notes": notes}}},
        {"cell_type": "markdown", "source": "More", "metadata": {"slideshow": None}},
    ]
    notebook_io.write(tmp_path / "deck.ipynb", {"cells": cells})
    assert present.speaker_notes(tmp_path / "deck.ipynb") == f"{heading}\n  {text}"
    assert text in html_rendering.notebook({"cells": cells}, notes=True).replace("</b>", "")


def test_present_keeps_its_settings_apart_and_can_leave_the_cells_unrun(monkeypatch, tmp_path):
    launched = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(course_copy, "find", lambda: tmp_path / "course")
    monkeypatch.setattr(lab.os, "execve", lambda _, command, __: launched.extend(command))
    assert invoke("talk", "--no-run").exit_code == 0
    assert (tmp_path / "course/lessons/talk.ipynb").is_file()
    assert "--LabApp.default_url=/doc/workspaces/stored/tree/lessons/talk.ipynb" in launched
    settings = next(option for option in launched if "user_settings_dir" in option).partition("=")[2]
    saving = tmp_path / settings / "@jupyterlab/docmanager-extension/plugin.jupyterlab-settings"
    assert json.loads(saving.read_text()) == {"autosave": False}


def test_the_talk_races_the_very_functions_that_lesson_00_recorded():
    def functions(name):
        code = ast.parse("\n".join(cell["source"] for cell in cells(name) if cell["cell_type"] == "code"))
        return {node.name: ast.dump(node) for node in code.body if isinstance(node, ast.FunctionDef)}

    recorded = functions("00")
    assert {"eager", "unfused", "fused"} <= recorded.keys()
    assert recorded.items() <= functions(present.TALK).items()
