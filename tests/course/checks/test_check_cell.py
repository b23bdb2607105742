import pytest
import torch

import coda_mini as coda
from coda_mini.course.checks import CheckFailed, Unattempted, catalog, evaluate, load_exercises, read_progress
from coda_mini.course.checks.check_cell import CheckFault
from tests.manual.pages import blocks


def test_a_pass_prints_one_line_and_is_recorded(capsys, monkeypatch, tmp_path):
    monkeypatch.delenv("PYTEST_VERSION")
    monkeypatch.setenv("CODA_MINI_PROGRESS", str(tmp_path / "progress.json"))
    coda.check("softmax-saving", catalog()["softmax-saving"].specification)
    assert capsys.readouterr().out == "✓ softmax-saving: passed, 2 points. Right in all 3 cases.\n"
    assert read_progress() == {"softmax-saving": "passed"}


def test_a_failure_shows_its_message_and_no_traceback():
    with pytest.raises(CheckFailed) as wrong:
        coda.check("softmax-saving", lambda *_: (1.0, 1.0))
    assert " ".join(wrong.value._render_traceback_()).split() == str(wrong.value).split()
    assert "out[0] is 1, and should be" in str(wrong.value)
    with pytest.raises(Unattempted) as blank:
        coda.check("softmax-saving", ...)
    assert len(blank.value._render_traceback_()) == 1


def test_a_wrong_first_argument_says_what_to_give():
    with pytest.raises(CheckFault, match="Did you mean 'softmax-saving'"):
        coda.check("softmax_saving", None)
    with pytest.raises(CheckFault, match="must be an id"):
        coda.check(len, "softmax-saving")


@pytest.fixture
def recipe(tmp_path):
    """The docs' example, as an instructor's own file."""
    path = tmp_path / "my exercises.py"
    path.write_text(next(code for code in blocks("exercises.md", "python") if "@exer" in code))
    return path


def test_the_documented_recipe_works_from_a_file_outside_the_package(recipe, capsys):
    unit_rows = load_exercises(recipe)["unit-rows"]
    assert (unit_rows.name, unit_rows.title) == ("unit_rows", "Scale each row to length 1")
    assert evaluate(unit_rows, lambda x: x / x.norm(dim=0), seed=7).cause == "wrong_axis"
    coda.check(unit_rows, torch.nn.functional.normalize)
    assert "passed" in capsys.readouterr().out


def test_a_file_with_no_exercise_or_one_id_twice_is_refused(recipe):
    recipe.write_text(recipe.read_text() + recipe.read_text().replace("def unit_rows", "def other"))
    with pytest.raises(ValueError, match="Two exercises have the id 'unit-rows'"):
        load_exercises(recipe)
    recipe.write_text("x = 1")
    with pytest.raises(ValueError, match="defines no exercise"):
        load_exercises(recipe)
