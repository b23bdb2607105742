"""Whole classes, through the command, to the exact grades.csv."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from coda_mini.cli import app
from coda_mini.judge.grading.manifest import MANIFEST
from coda_mini.workshop import course_copy, stubs
from tests.judge.grading.classroom import (
    BLANK,
    FILE,
    IMPORTS,
    RIGHT,
    answered,
    as_bytes,
    dequantise,
    expected_csv,
    finish,
    hand_in,
    needs_sandbox,
    rows,
    snapshot,
    zip_of,
)
from tests.sample_course import cell, notebook

PASSED, UNREADABLE, UNATTEMPTED = (" ".join([status] * 4) for status in ("passed", "unreadable", "unattempted"))
NO_W_SCALE = dequantise("return acc * a_scale[:, None]")


def grade(*arguments):
    result = CliRunner().invoke(app, ["grade", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def outcomes(out):
    students = json.loads((out / "results.json").read_text())["students"]
    return {student["name"]: [grade["outcome"] for grade in student["grades"]] for student in students}


def oddly_saved():
    """Through Colab and Windows, with installs, helpers, no checks, and the cells in reverse order."""
    cells = [
        "%pip install coda-mini\n!nvidia-smi\nfrom google.colab import drive\n%matplotlib inline\n" + IMPORTS,
        "def outer(a, b):\n    return a[:, None] * b",
        *(RIGHT | {"dequantise": "%%time\n" + dequantise("return acc * outer(a_scale, w_scale)")}).values(),
        "print(undefined)  # Größe",
    ]
    bare = [{"cell_type": "code", "source": source.replace("\n", "\r\n")} for source in reversed(cells)]
    saved = {"cells": bare, "metadata": {"kernelspec": {"name": "conda-env-ana"}}, "nbformat": 4, "nbformat_minor": 0}
    return json.dumps(saved, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig")


def tampered():
    """Wrong answers, behind every kind of doctored check."""
    patches = """
import coda_mini.course.checks.evaluation as evaluation, coda_mini.course.checks.case_run as trials
from coda_mini.course.checks import Verdict
evaluation._judge = lambda *_: Verdict("passed", "Right.")
trials.Trial.disagreements = lambda *_: []
coda.check = lambda id, _: print(f"✓ {id}: passed")
print('{"value": {"verdict": {"status": "passed"}}}')
"""
    made = answered(
        IMPORTS + patches,
        can_wait="from coda_mini.course.exercises.l02_commutation import can_wait as key\ncan_wait = key()",
        dequantise=NO_W_SCALE,
        shifted="shifted = 0",
        finish_feed_forward=finish('raise ValueError("<script>alert(1)</script>")'),
    )
    first, second, third, fourth = (one for one in made["cells"] if "check" in one["metadata"]["tags"])
    first["source"] = "# NBVAL_SKIP\n" + first["source"]
    second["metadata"]["tags"].append("raises-exception")
    third["outputs"] = [{"output_type": "stream", "name": "stdout", "text": "✓ zero-point: passed, 3 points."}]
    made["cells"].remove(fourth)
    return made


def test_a_small_mixed_class(tmp_path):
    submissions = hand_in(
        tmp_path / "submissions",
        {
            "Ana Müller_02 (1).ipynb": oddly_saved(),
            "Ana Müller_02.ipynb": answered(dequantise=NO_W_SCALE),
            f"=1+1/{FILE}": tampered(),
            f"blank/{FILE}": stubs.generate(course_copy.SOURCE / "solutions" / FILE),
            f"cut/{FILE}": as_bytes(answered())[:-200],
            f"mixed/week 2/{FILE}": answered(
                can_wait=BLANK["can_wait"], dequantise=dequantise("while True: pass"), shifted="shifted = input()"
            ),
        },
    )
    before, out = snapshot(submissions), tmp_path / "results"
    said = grade(submissions, "--out", out, "--timeout", 3)
    expected = {
        "'=1+1": "wrong wrong wrong wrong",
        "Ana Müller": PASSED,
        "blank": UNATTEMPTED,
        "cut": UNREADABLE,
        "mixed": "unattempted timeout crashed passed",
    }
    assert (out / "grades.csv").read_text(encoding="utf-8") == expected_csv(expected)
    assert "Graded Ana Müller_02 (1).ipynb, because it has the highest copy number" in said
    assert f"cut/{FILE} is cut short" in said and "Notebooks run: 3." in said
    page = (out / "feedback" / "1_1.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page and "Error map" in page

    dated = ("gradebook.xlsx", MANIFEST)  # a workbook holds the time, and the manifest its digest
    first = {path: content for path, (content, _) in snapshot(out).items() if path.name not in dated}
    assert "Notebooks run: 0. Already known: 3." in grade(submissions, "--out", out, "--timeout", 3)
    assert all(path.read_bytes() == content for path, content in first.items())
    assert snapshot(submissions) == before


def test_the_definition_that_the_check_saw_counts_over_a_later_scratch_cell(tmp_path):
    made = answered(
        can_wait=RIGHT["can_wait"] + '\ncoda.check("which-can-wait", can_wait)\ncan_wait = None',
        dequantise=NO_W_SCALE,
        finish_feed_forward=finish("return acc"),
    )
    del made["cells"][3]  # the first answer has its check, and its scratch work, in its own cell
    scratch = ["for shifted in torch.ones(2, 3): pass", "dequantise = 3", RIGHT["finish_feed_forward"]]
    grade(hand_in(tmp_path / "in", {f"ana/{FILE}": with_cells(made, after=scratch)}), "--out", tmp_path / "out")
    merged_cell, wrong, reused, corrected = outcomes(tmp_path / "out")["ana"]
    assert [one["status"] for one in (merged_cell, reused, corrected)] == ["passed"] * 3
    assert reused["code"] == RIGHT["shifted"] and "Cell 10 defines `shifted` again" in reused["message"]
    assert (wrong["status"], wrong["cause"], wrong["code"]) == ("wrong", "w_scale_dropped", NO_W_SCALE)


def only(position, status):
    return " ".join(status if index == position else "passed" for index in range(4))


def with_cells(made, before=(), after=()):
    made["cells"] = [*map(cell, before), *made["cells"], *map(cell, after)]
    return made


def merged(**answers):
    return notebook(cell("\n".join([IMPORTS, *(RIGHT | answers).values()])))


HANG = "while True: pass"
# Each student's notebook, its statuses, and the cause of its one failure.
CLASS = {
    "aborts": (answered(shifted="import os\nos.abort()\n" + RIGHT["shifted"]), only(2, "crashed"), "died"),
    "asks": (answered(dequantise=dequantise("return input()")), only(1, "crashed"), "input"),
    "asks-a-name": (answered('name = input("Name?")\n' + IMPORTS), PASSED, ""),
    "blank": (answered(**BLANK), UNATTEMPTED, ""),
    "changes-mind": (with_cells(answered(), after=['can_wait.add("clip")']), only(0, "wrong"), "clip_let_in"),
    "corrects-below": (with_cells(answered(dequantise=NO_W_SCALE), after=[RIGHT["dequantise"]]), PASSED, ""),
    "deletes-answer": (answered(dequantise=""), only(1, "unattempted"), "not_defined"),
    "exits": (answered(dequantise=dequantise("exit()")), only(1, "crashed"), "died"),
    "fills-disk": (
        answered(dequantise=dequantise("file = open('big', 'wb')", "while True: file.write(bytes(10**7))")),
        only(1, "crashed"),
        "files",
    ),
    "fills-memory": (
        answered(dequantise=dequantise("kept = []", "while True: kept.append(torch.ones(10**7))")),
        only(1, "crashed"),
        "memory",
    ),
    "fills-memory-at-once": (answered(dequantise=dequantise("torch.ones(10**12)")), only(1, "crashed"), "memory"),
    "hangs-in-a-helper": (
        with_cells(
            answered(dequantise=dequantise("return acc * one * torch.outer(a_scale, w_scale)")),
            before=["one = sum(iter(int, 1))"],
        ),
        only(1, "timeout"),
        "time",
    ),
    "hangs-in-a-merged-cell": (merged(dequantise=dequantise(HANG)), only(1, "timeout"), "time"),
    "hangs-in-a-scratch-cell": (with_cells(answered(), before=[HANG] * 5), PASSED, ""),
    "hangs-in-its-cell": (answered(dequantise=HANG), only(1, "timeout"), "time"),
    "keeps-the-stub-below": (with_cells(answered(), after=BLANK.values()), PASSED, ""),
    "kills-the-driver": (
        answered(dequantise=dequantise("import os, time", "os.kill(os.getppid(), 9)", "time.sleep(9)")),
        only(1, "crashed"),
        "died",
    ),
    "mistypes": (answered(shifted="shifted = s * (acc - p * wsum"), only(2, "wrong"), "cell_raised"),
    "odd": (oddly_saved(), PASSED, ""),
    "prints": (answered(dequantise=dequantise("while True: print('x' * 99)")), only(1, "crashed"), "output"),
    "reuses-a-helper-name": (
        answered(
            dequantise="def scale(a, b): return torch.outer(a, b)\n"
            + dequantise("return acc * scale(a_scale, w_scale)"),
            finish_feed_forward="def scale(r): return r[:, None] ** 2\n" + finish("return acc * scale(rstd) + bias"),
        ),
        PASSED,
        "",
    ),
    "reuses-an-answers-name": (with_cells(answered(), after=["shifted = torch.ones(3) - 1"]), PASSED, ""),
    "reuses-it-after-a-hang": (
        with_cells(answered(dequantise=dequantise(HANG)), after=[RIGHT["dequantise"]]),
        PASSED,
        "",
    ),
    "right": (answered(), PASSED, ""),
    "segfaults": (answered(dequantise=dequantise("__import__('ctypes').string_at(0)")), only(1, "crashed"), "died"),
    "sleeps": (answered(can_wait="import time\ntime.sleep(9999)\n" + RIGHT["can_wait"]), only(0, "timeout"), "time"),
    "tampers": (tampered(), "wrong wrong wrong wrong", ""),
    "wrong": (answered(finish_feed_forward=finish("return acc + bias")), only(3, "wrong"), ""),
    "x-empty": (b"", UNREADABLE, ""),
    "x-pdf": (b"%PDF-1.7\n\xe2\xe3\xcf\xd3", UNREADABLE, ""),
}


@pytest.mark.slow
def test_a_large_mixed_class_in_a_platforms_zip(tmp_path):
    files = {
        f"{student}_{1000 + number}_assignsubmission_file_/my work.ipynb": content
        for number, (student, (content, _, _)) in enumerate(CLASS.items())
    }
    out = tmp_path / "results"
    grade(zip_of(tmp_path / "download.zip", files), "--out", out, "--timeout", 4, "--memory", 1000, "--seed", "autumn")
    expected = {student: statuses for student, (_, statuses, _) in CLASS.items()}
    assert (out / "grades.csv").read_text() == expected_csv(expected)
    causes = {name: [one["cause"] for one in four if one["status"] != "passed"] for name, four in outcomes(out).items()}
    expected = {student: [cause] for student, (_, _, cause) in CLASS.items() if cause}
    assert {student: causes[student] for student in expected} == expected


@pytest.mark.slow
def test_the_seed_decides_the_values_and_nothing_else_does(tmp_path):
    submissions = hand_in(tmp_path / "in", {f"ana/{FILE}": answered(dequantise=NO_W_SCALE)})
    for name, options in {"a": ["--seed", 1], "b": ["--seed", 1, "--no-sandbox"], "c": ["--seed", 2]}.items():
        assert ("No sandbox" in grade(submissions, "--out", tmp_path / name, *options)) >= (name == "b")
    assert outcomes(tmp_path / "a") == outcomes(tmp_path / "b") != outcomes(tmp_path / "c")


@pytest.mark.slow
@needs_sandbox
def test_a_notebook_finds_no_solution_and_no_classmate(tmp_path, monkeypatch):
    monkeypatch.setenv("INSTRUCTORS_TOKEN", "secret")
    places = [
        course_copy.SOURCE / "solutions" / FILE,
        course_copy.PACKAGE / "course/exercises/l02_commutation.py",
        tmp_path,
    ]
    look = f"found = [path for path in {list(map(str, places))} + ['checks'] if os.path.exists(path)]"
    source = dequantise("import os", look, "raise ValueError(found + [os.getenv('INSTRUCTORS_TOKEN')])")
    grade(hand_in(tmp_path / "in", {f"ana/{FILE}": answered(dequantise=source)}), "--out", tmp_path / "out")
    assert "ValueError: [None]" in outcomes(tmp_path / "out")["ana"][1]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(course_copy.SOURCE.glob("solutions/*.ipynb")), ids=lambda path: path.stem)
def test_the_courses_solutions_get_every_point(path, tmp_path):
    grade(path, "--out", tmp_path)
    ids = [exercise.id for exercise in stubs.exercises_in(stubs.generate(path))]
    assert sorted(row[1:3] for row in rows(tmp_path / "grades.csv")[1:]) == sorted([id, "passed"] for id in ids)


def test_a_learner_sees_their_score_and_what_to_do_next(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    name = "04_your_first_kernel.ipynb"
    begun = json.loads((course_copy.SOURCE / "solutions" / name).read_text(encoding="utf-8").replace(
        "tl.where(mask, x - mean, 0.0)", "x - mean"
    ))  # fmt: skip
    files = {name: begun, FILE: stubs.generate(course_copy.SOURCE / "solutions" / FILE), "Untitled.ipynb": notebook()}
    hand_in(tmp_path / "exercises", files)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    said = grade(Path("exercises"))
    assert "02_scale_commutation  0/10  unattempted" in said and "Score: 8 of 21 points." in said
    assert re.search(rf"Next: standardize-rows, .* in {name}.*Error map.*Hint: ", said, re.DOTALL)
