"""exercises/ may hold a learner's work, so these tests run the notebooks as they are generated afresh."""

import shutil
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest

from coda_mini.course.checks import catalog
from coda_mini.workshop import notebook_io, stubs
from tests.notebooks.course import ROOT, SOLUTIONS, each, name, nbval
from tests.sample_course import edit


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def assert_generated_from(solutions, exercises):
    """The stamp is a digest of the text as generated. A learner's edits leave it be, though an editor may drop it."""
    stamp = stubs.generate(solutions)["metadata"]["coda_mini"]
    found = notebook_io.read(exercises)["metadata"].get("coda_mini", stamp)
    assert found == stamp, f"Run: python -m tools.build --no-run solutions/{solutions.name}"


@each(SOLUTIONS)
def test_stubs_match_solutions(path):
    assert_generated_from(path, ROOT / "exercises" / path.name)


def test_a_stale_stub_fails_that_test_and_a_learners_work_does_not(tmp_path):
    solutions, exercises = tmp_path / "solutions.ipynb", tmp_path / "exercises.ipynb"
    shutil.copy(SOLUTIONS[0], solutions)
    stubs.regenerate(solutions, exercises)
    edit(exercises, "...", "not yet python (")
    assert_generated_from(solutions, exercises)
    edit(solutions, "coda.check(", "coda.check( ")
    with pytest.raises(AssertionError, match=r"tools\.build"):
        assert_generated_from(solutions, exercises)


def test_each_exercise_in_the_catalog_is_set_once_in_its_lesson():
    found = Counter(
        (exercise.id, path.stem, exercise.name)
        for path in SOLUTIONS
        for exercise in stubs.exercises_in(notebook_io.read(path))
    )
    assert found == Counter((exercise.id, exercise.lesson, exercise.name) for exercise in catalog().values())


def test_generated_exercises_pass_the_linter(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for path in SOLUTIONS:
        stubs.regenerate(path, tmp_path / "exercises" / path.name)
    result = subprocess.run([sys.executable, "-m", "ruff", "check"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@each(SOLUTIONS)
def test_untouched_only_the_checks_fail_and_as_unattempted(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, cell in enumerate(code_cells(stubs.generate(path))):
        script = tmp_path / f"cell_{number}.py"  # Triton reads a kernel's source from its file
        script.write_text(cell["source"] + "\n")
        code = compile(cell["source"], script, "exec")
        if "check" in notebook_io.tags(cell):
            with pytest.raises(AssertionError) as failure:
                exec(code, namespace)
            assert failure.typename == "Unattempted", failure.value
            assert "\n" not in str(failure.value)
        elif "raises-exception" not in notebook_io.tags(cell):
            exec(code, namespace)


@pytest.mark.parametrize(
    "path", [*SOLUTIONS[:1], *(pytest.param(path, marks=pytest.mark.slow) for path in SOLUTIONS[1:])], ids=name
)
def test_untouched_nbval_fails_each_check_as_unattempted(path, tmp_path):
    exercises, report = tmp_path / "exercises" / path.name, tmp_path / "report.xml"
    stubs.regenerate(path, exercises)
    result = nbval(exercises, f"--junitxml={report}", f"--rootdir={tmp_path}")
    failures = [case.findtext("failure") for case in ElementTree.parse(report).iter("testcase")]
    unattempted = [failure and "\nUnattempted" in failure for failure in failures]
    checks = ["check" in notebook_io.tags(cell) or None for cell in code_cells(notebook_io.read(exercises))]
    assert unattempted == checks, result.stdout
    assert result.returncode == 1
