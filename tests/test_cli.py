import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from coda_mini import __version__
from coda_mini.cli import app
from coda_mini.workshop import course_copy
from tests.sample_course import NAME, edit, write_course


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def test_help_does_not_import_torch():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "coda_mini", "--help"], capture_output=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.decode().splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "triton", "numpy", "nbformat"}
    assert all(command in result.stdout.decode() for command in ("lab", "doctor", "reset", "bench"))


def test_version():
    assert invoke("--version").output == f"coda-mini {__version__}\n"


def test_lab_names_a_folder_that_it_cannot_make(tmp_path):
    (tmp_path / "file").touch()
    result = invoke("lab", tmp_path / "file" / "course")
    assert result.exit_code == 1
    assert "course: Not a directory" in result.output


def test_doctor_finds_this_machine_fit():
    pytest.importorskip("triton")
    result = invoke("doctor")
    assert result.exit_code == 0, result.output
    assert re.search(r"^ok +Kernels", result.output, re.MULTILINE)


def test_reset(tmp_path, monkeypatch):
    monkeypatch.setattr(course_copy, "SOURCE", write_course(tmp_path / "source"))
    course_copy.update(tmp_path / "copy")
    path = tmp_path / "copy" / "exercises" / NAME
    edit(path, "size = ...", "size = 7")
    monkeypatch.chdir(path.parent)

    typo, elsewhere = invoke("reset", "sizng"), invoke("reset", "sizing", "--course", tmp_path)
    assert (typo.exit_code, elsewhere.exit_code) == (1, 1)
    assert "Did you mean sizing?" in typo.output
    assert "holds no exercises/" in elsewhere.output
    assert "size = 7" in path.read_text()

    result = invoke("reset", "sizing")
    assert "size = ..." in path.read_text()
    assert "size = 7" in Path(re.search("Saved your notebook as (.*)", result.output)[1]).read_text()


def test_bench_explains_an_unknown_suite():
    result = invoke("bench", "--suite", "nonesuch")
    assert result.exit_code == 1
    assert "nonesuch" in result.output
