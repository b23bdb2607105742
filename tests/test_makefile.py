"""When `make` installs, under a path with spaces. A script stands in for Python, and notes what it is asked."""

import os
import shutil
import subprocess

import pytest

from tests.manual.pages import ROOT, every_command

PYTHON = """#!/bin/sh
echo "$*" >> calls
case "$*" in *" -e "*) sleep 0.3; test ! -e interrupt ;; esac
"""

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "my course" / "coda mini"
    (folder / ".venv/bin").mkdir(parents=True)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    (folder / ".venv/bin/python").write_text(PYTHON)
    (folder / ".venv/bin/python").chmod(0o755)
    return folder


def make(folder, *arguments):
    # Not the whole environment, through which the make that runs these tests would pass on its own ARGS.
    return subprocess.Popen(["make", "-s", *arguments], cwd=folder, env={"PATH": os.environ["PATH"]})


def installs(folder):
    return (folder / "calls").read_text().count(" -e ")


def test_both_readme_commands_work_and_install_once(clone):
    assert make(clone, "lab", "ARGS=--no-browser").wait() == make(clone, "test").wait() == 0
    calls = (clone / "calls").read_text()
    assert "-m coda_mini lab --no-browser\n" in calls and "-m pytest" in calls
    assert installs(clone) == 1


def test_each_make_command_in_the_manual(clone):
    (clone / ".venv/triton-3.9").mkdir()
    for _, *arguments in every_command("make"):
        if arguments:  # alone, the word is the program's name
            assert make(clone, *arguments).wait() == 0, arguments
        for name, value in (argument.split("=", 1) for argument in arguments if "=" in argument):
            assert f"$({name})" in (clone / "Makefile").read_text()
            assert name != "ARGS" or (clone / "calls").read_text().endswith(f" {value}\n")


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_two_at_once_install_once(clone):
    assert [each.wait() for each in [make(clone, "lab"), make(clone, "test")]] == [0, 0]
    assert installs(clone) == 1


def test_after_an_interrupt_a_half_unpacked_package_is_installed_again(clone):
    (clone / "interrupt").touch()
    assert make(clone, "lab").wait() != 0
    (clone / "interrupt").unlink()
    site = clone / ".venv/lib/python3.12/site-packages"
    for name in ("half.dist-info/METADATA", "whole.dist-info/INSTALLER"):
        (site / name).parent.mkdir(parents=True)
        (site / name).touch()
    assert make(clone, "lab").wait() == 0
    assert installs(clone) == 2
    assert [path.name for path in site.iterdir()] == ["whole.dist-info"]


def test_a_new_dependency_or_a_move_installs_again(clone):
    make(clone, "install").wait()
    with (clone / "pyproject.toml").open("a") as file:
        file.write("\n")
    make(clone, "install").wait()
    moved = clone.rename(clone.with_name("moved"))
    make(moved, "install").wait()
    assert installs(moved) == 3
