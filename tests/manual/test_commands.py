"""The pages' commands and examples, run as they are written in a learner's copy of the course."""

import inspect
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import coda_mini as coda
from coda_mini.cli import app
from coda_mini.course.checks import CheckFailed, catalog
from coda_mini.judge.search import read_log
from coda_mini.workshop import course_copy, lab
from tests.judge.grading.classroom import FILE, hand_in, rows
from tests.judge.search import quick_judge
from tests.manual.pages import ROOT, block, blocks, every_command

FULL_MARKS = r"(?m)^02_scale_commutation  ([1-9]\d*)/\1$"


@pytest.fixture(scope="module")
def fresh_copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    course_copy.update(folder)
    return folder


@pytest.fixture
def course(fresh_copy, tmp_path, monkeypatch):
    """The working folder is a copy with lesson 02's exercises done."""
    folder = shutil.copytree(fresh_copy, tmp_path / "my course")
    shutil.copy(folder / "solutions" / FILE, folder / "exercises")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def shell(course):
    """Runs a block in bash, with a .venv whose programs are this Python's, and returns what it printed."""
    programs = {"python": "", "pytest": "-m pytest", "coda-mini": "-P -m coda_mini"}
    scripts = course / ".venv/bin"
    scripts.mkdir(parents=True)
    for name, module in programs.items():
        (scripts / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {module} "$@"\n')
        (scripts / name).chmod(0o755)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    variables = {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": path}

    def run(script):
        done = subprocess.run(["bash", "-ec", script], env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def invoke(words):
    result = CliRunner().invoke(app, list(words[1:]), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_each_command_that_opens_jupyterlab_gets_as_far_as_starting_it(course, tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(lab.os, "execve", lambda _, command, __: started.append(" ".join(command)))
    for words in (*every_command("coda-mini", "present"), *every_command("coda-mini", "lab")):
        if "--notes" in words:
            assert "Usual misconception" in invoke(words)
        else:
            invoke([word.replace("~", str(tmp_path)) for word in words])
            folder, page = re.search(r"root_dir=(.*) --ip.*/tree/(\S+)", started.pop()).groups()
            assert Path(folder, page).is_file() and ("lab" in words or page.startswith(f"lessons/{words[2]}"))


def test_each_command_on_the_recorded_timings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = [invoke(words) for words in every_command("coda-mini", "bench", "--recorded")]
    assert all("H100" in text for text in printed) and Path("chart.png").read_bytes().startswith(b"\x89PNG")


def test_each_search_with_no_model(tmp_path, monkeypatch):
    """With a quick stand-in for the verifier. test_beam_search.py searches norm.py with the real one."""
    monkeypatch.chdir(tmp_path)
    Path("norm.py").write_text(block("search.md", "import torch"), encoding="utf-8")
    with quick_judge.use():
        for words in every_command("coda-mini", "search"):
            if len(words) == 3:
                invoke(words)
    assert all(read_log(f"searches/{name}-1").winner for name in ("gated-residual", "norm"))


def test_the_signature_of_gemm_is_the_real_one():
    bare = [one.replace(annotation=one.empty) for one in inspect.signature(coda.gemm).parameters.values()]
    assert block("usage.md", "coda.gemm(") == f"coda.gemm{inspect.Signature(bare)}\n"


def test_the_sample_of_a_failure_is_what_a_check_prints():
    from tests.course.exercises.solution_code import changed_solution

    def without_random_values(text):
        return re.sub(r"-?\d+\.\d+", "", text).split()

    answer = changed_solution(catalog()["blend-vectors"], "tl.program_id(0) * TILE", "tl.program_id(0)")
    with pytest.raises(CheckFailed) as failure:
        coda.check("blend-vectors", answer)
    assert without_random_values(str(failure.value)) == without_random_values(block("exercises.md", "✗"))


@pytest.mark.slow
def test_grading_in_the_readme_and_the_graders_page(shell):
    said = shell(block("README.md", ".venv/bin/pytest"))
    assert re.search(r"\d+ passed", said) and re.search(FULL_MARKS, said)

    hand_in(Path("submissions"), {f"ana/{FILE}": Path("exercises", FILE).read_bytes()})
    assert len(re.findall(FULL_MARKS, shell(block("grading.md", "coda-mini grade exercises/")))) == 2
    assert {row[2] for row in rows(Path("results/grades.csv"))[1:]} == {"passed"}

    Path("class.csv").write_text("Name\nAna\nBen\n", encoding="utf-8")
    shutil.rmtree("results")
    shell(block("grading.md", "coda-mini grade submissions/ --class-list"))
    statuses = {(row[0], row[2]) for row in rows(Path("results/grades.csv"))[1:]}
    assert statuses == {("Ana", "passed"), ("Ben", "unattempted")}


@pytest.mark.slow
def test_timing_the_grader_on_a_class_of_one(shell):
    said = shell(re.sub(r"(?m)( 300?)+$", " 1", block("grading.md", "python -m tools.time_grading")))
    assert len(re.findall(r"(?m)^1 x 0[24]\w+: ([1-9]\d*) of \1 passed", said)) == 2


@pytest.mark.slow
def test_verifying_from_a_terminal(shell):
    candidate = block("verifying.md", "import coda_mini").encode()
    saved = (ROOT / "tests/formats/1/reports.jsonl").read_text(encoding="utf-8").splitlines()
    accepted = next(line for line in saved if json.loads(line)["accepted"])
    hand_in(Path(), {"mine.py": candidate, "entries/ana.py": candidate, "saved/bob.json": accepted.encode()})
    said = shell(block("verifying.md", "coda-mini verify"))
    assert said.startswith("ACCEPTED: mine.py") and json.loads(Path("mine.json").read_bytes())["accepted"]
    assert re.search(r"(?m)^ *\d +\S*ana\.py", said) and json.loads(accepted)["candidate"] in said


@pytest.mark.slow
def test_verifying_from_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    candidate, example, _ = blocks("verifying.md", "python")
    hand_in(Path(), {"mine.py": candidate.encode(), "yours.py": b"x = 1", "example.py": example.encode()})
    assert runpy.run_path("example.py")["report"].accepted
    assert re.search(r"(?s)1 +mine\.py.*yours\.py +rejected", capsys.readouterr().out)


@pytest.mark.slow
def test_exporting(shell):
    shell(block("workshops.md", "coda-mini export"))
    assert Path("course-html/index.html").is_file() and len(list(Path("course-html/lessons").glob("*.html"))) > 19


@pytest.mark.slow
def test_picturing_the_slides(shell):
    if not pytest.importorskip("tools.browser").find_chromium():
        pytest.skip("needs Chromium")
    assert shell(block("workshops.md", "python -m tools.decks")) == "07: fits\ntalk: fits\n"
    assert {path.name.split("-")[0] for path in Path("build/slides").glob("*.png")} == {"07", "talk"}
