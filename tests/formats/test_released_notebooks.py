"""Learners keep the notebooks that they have worked in, so every release's must still run, unchanged."""

import subprocess

import pytest

from coda_mini.workshop import notebook_io
from tests.notebooks.course import ROOT, nbval

RELEASES = ["2864d00"]


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True).stdout


def code_of(content, name):
    return [cell["source"] for cell in notebook_io.parse(content, name)["cells"] if cell["cell_type"] == "code"]


def released_notebooks():
    """Those whose code has changed since. tests/notebooks/test_run.py runs the others' code as it is."""
    for release in RELEASES:
        names = git("ls-tree", "--name-only", release, "lessons/", "solutions/").decode().split()
        if not names:
            yield pytest.param(release, None, marks=pytest.mark.skip(reason="needs the repository's history"))
        for name in names:
            if code_of(git("show", f"{release}:{name}"), name) != code_of((ROOT / name).read_bytes(), name):
                yield release, name


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), list(released_notebooks()))
def test_it_passes_under_nbval(release, name, tmp_path):
    path = tmp_path / name
    path.parent.mkdir()
    path.write_bytes(git("show", f"{release}:{name}"))
    result = nbval(path, "--exitfirst")
    assert result.returncode == 0, result.stdout + result.stderr
