import pytest

from coda_mini.judge.grading import assignment, submissions
from tests.judge.grading.classroom import zip_of
from tests.sample_course import cell, notebook

ANSWERS = {"02": notebook(cell("can_wait = set()")), "03": notebook(cell("margin = 1"))}


@pytest.fixture(scope="module")
def task():
    return assignment.load()


@pytest.fixture
def find(task, tmp_path):
    """The roster of a zip of these files. Each is given with its lesson's number, or with its bytes."""

    def roster(files, listed=None, name="download"):
        path = zip_of(tmp_path / f"{name}.zip", {path: ANSWERS.get(what, what) for path, what in files.items()})
        if listed:
            (tmp_path / "class.csv").write_text(listed, encoding="utf-8")
        return submissions.find([path], task, listed=listed and tmp_path / "class.csv")

    return roster
