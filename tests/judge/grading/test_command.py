"""Runs that are repeated, interrupted, doubled or short of disk, and faults that are not the student's."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from coda_mini.course.checks import catalog, evaluate
from coda_mini.course.checks.discovery import find_exercise
from coda_mini.judge.grading import assignment, command, grade_notebook
from coda_mini.judge.grading.results import GradingError, Outcome
from coda_mini.judge.sandbox.limits import MB, Limits
from coda_mini.paths import SOURCE
from coda_mini.workshop import stubs
from tests.judge.grading.classroom import FILE, LESSON, answered, dequantise, expected_csv, hand_in, rows, snapshot
from tests.mishaps import full_disk
from tests.sample_course import cell, notebook

PASSED = "passed passed passed passed"


def own(name):
    return answered(
        shifted=f"# {name}\nacc, wsum, s, p = sympy.symbols('acc wsum s p')\nshifted = s * (acc - p * wsum)"
    )


@pytest.fixture
def submissions(tmp_path):
    return hand_in(tmp_path / "submissions", {f"{name}/{FILE}": own(name) for name in ("ana", "bob")})


@pytest.fixture
def graded(monkeypatch):
    """Passes every notebook without starting a kernel, and lists those that it was asked to grade."""
    graders = []

    def grade(grader):
        graders.append(grader)
        return {answer.exercise.id: Outcome("passed", "") for answer in grader.answers}

    monkeypatch.setattr(grade_notebook.NotebookGrader, "grade", grade)
    return graders


def test_only_what_could_change_a_grade_is_run_again(submissions, tmp_path, graded):
    def runs(**options):
        graded.clear()
        assert command.run([submissions], out=submissions / "results", **options)
        return len(graded)

    assert (runs(), runs(), runs(jobs=1)) == (2, 0, 0)
    hand_in(submissions, {f"bob/{FILE}": own("changed"), f"cy/{FILE}": own("ana")})
    assert runs() == 1
    for entry, content in zip(sorted(submissions.glob("results/.cache/*")), ["{", "[]", '{"format": 2}'], strict=True):
        entry.write_text(content)
    assert runs() == 2
    for entry in submissions.glob("results/.cache/*"):
        entry.write_text(entry.read_text().replace('"message": ""', '"message": null'))
    assert (runs(), runs(fresh=True), runs(seed="1"), runs(limits=Limits(seconds=5))) == (2, 2, 2, 2)
    assert (submissions / "results/grades.csv").read_text() == expected_csv(dict.fromkeys(["ana", "bob", "cy"], PASSED))


def test_a_mended_check_is_not_answered_from_the_cache(tmp_path, graded):
    checks = """
from coda_mini.course.checks import Value, exercise
@exercise("size", lesson="week", points=1, form=Value())
def size(): return {}
"""
    hand_in(tmp_path, {"in/ana/x.ipynb": notebook(cell("size = 2"))})
    for key, runs in ((1, 1), (1, 1), (2, 2)):
        (tmp_path / "checks.py").write_text(checks.format(key))
        command.run([tmp_path / "in"], out=tmp_path / "out", exercises=tmp_path / "checks.py", sandbox=False)
        assert len(graded) == runs


def test_the_checks_draw_on_the_seed(tmp_path):
    answer = dequantise("raise ValueError(f'drew {acc.sum()}')")
    hand_in(tmp_path / "in", {f"ana/{FILE}": notebook(cell(answer))})
    command.run([tmp_path / "in"], out=tmp_path / "out", seed="autumn")
    names = {}
    exec(answer, names)
    drawn = re.search(r"drew \S+", evaluate(find_exercise("dequantise-late"), names["dequantise"], "autumn").message)
    assert drawn[0] in (tmp_path / "out/feedback/ana.html").read_text(encoding="utf-8")


def test_every_student_has_a_row_for_every_exercise(tmp_path, graded):
    files = {f"ana/{FILE}": answered(), "bob/essay.pdf": b"%PDF", "cy/x.ipynb": notebook(), "di/04.ipynb": b"{"}
    (hand_in(tmp_path / "in", files) / "ed").mkdir()
    command.run([tmp_path / "in"], out=tmp_path / "out")
    statuses = {"ana": "passed", "bob": "unreadable", "cy": "unattempted", "di": "unreadable", "ed": "unattempted"}
    assert (tmp_path / "out/grades.csv").read_text() == expected_csv({k: f"{v} " * 4 for k, v in statuses.items()})
    command.run([tmp_path / "in"], out=tmp_path / "out", lessons=["4"])
    assert rows(tmp_path / "out/grades.csv")[1] == ["ana", "blend-vectors", "unattempted", "0", "2"]


def test_a_learner_hears_nothing_of_the_lessons_that_were_not_asked_for(tmp_path, graded, capsys):
    others = {f"{one.lesson}.ipynb": notebook(cell(f'coda.check("{one.id}", ...)')) for one in catalog().values()}
    exercises = hand_in(tmp_path / "exercises", others | {FILE: answered()})
    command.run([exercises], out=tmp_path / "out", lessons=["02"])
    said = capsys.readouterr().out
    assert "Score: 10 of 10 points." in said and ".ipynb" not in said

    hand_in(exercises, {"scratch.ipynb": notebook(cell("x = 1")), "05.ipynb": b"{"})
    command.run([exercises], out=tmp_path / "out", lessons=["02"])
    assert sorted(re.findall(r"\w+\.ipynb", capsys.readouterr().out)) == ["05.ipynb", "scratch.ipynb"]


def test_who_was_found_is_printed_before_any_notebook_runs(submissions, tmp_path, monkeypatch, capsys):
    def grade(_):
        said = capsys.readouterr().out
        assert f"Found 3 students:\n  Ana Li  ana/{FILE}\n  Bob     bob/{FILE}\n  Cy      nothing handed in" in said
        raise KeyboardInterrupt

    monkeypatch.setattr(grade_notebook.NotebookGrader, "grade", grade)
    hand_in(tmp_path, {"class.csv": b"Name\nAna Li\nBob\nCy\n"})
    with pytest.raises(KeyboardInterrupt):
        command.run([submissions], out=tmp_path / "out", class_list=tmp_path / "class.csv", jobs=1)


def test_a_listed_student_who_handed_in_nothing_has_a_row(submissions, tmp_path, graded):
    hand_in(tmp_path, {"class.csv": b"Name\nAna\nBob\nCy\n"})
    assert command.run([submissions], out=tmp_path / "out", class_list=tmp_path / "class.csv")
    expected = {"Ana": PASSED, "Bob": PASSED, "Cy": "unattempted " * 4}
    assert (tmp_path / "out/grades.csv").read_text() == expected_csv(expected)


@pytest.mark.parametrize("wrapper", ["", "submissions/", "Week 2/"])
@pytest.mark.parametrize(
    "names",
    [["Ben/work.pdf"], [f"Ben/{LESSON}.py"], ["Ben_02.py"], ["Ben.pdf"], ["Ben/a.txt", "Ben/b.pdf", "Ben/work.html"]],
    ids=str,
)
def test_work_that_is_no_notebook_is_named_with_its_student(tmp_path, graded, capsys, wrapper, names):
    files = {f"Ana/{FILE}": answered(), **dict.fromkeys(names, b"text")}
    hand_in(tmp_path / "in", {wrapper + name: content for name, content in files.items()})
    command.run([tmp_path / "in"], out=tmp_path / "out")
    said, summary = capsys.readouterr().out, (tmp_path / "out/summary.html").read_text(encoding="utf-8")
    assert all(name in said and name in summary for name in names)


def test_one_students_untouched_lessons_get_a_note_and_are_folded(submissions, tmp_path, graded, capsys):
    others = ["03_reductions_in_pieces", "04_your_first_kernel"]
    stubs_of = {f"bob/{name}.ipynb": stubs.generate(SOURCE / "solutions" / f"{name}.ipynb") for name in others}
    command.run([hand_in(submissions, stubs_of)], out=tmp_path / "out")
    points = sum(one.points for one in catalog().values() if one.lesson in others)
    note = f"includes {points} points for lessons that few or no students answered (03, 04), because bob handed in"
    for text in (capsys.readouterr().out, (tmp_path / "out/summary.html").read_text(encoding="utf-8")):
        assert note in text and "--lesson 02" in text and "blend-vectors" not in text
    page = (tmp_path / "out/feedback/ana.html").read_text(encoding="utf-8")
    assert page.count("<section") == 4 and f"2 lessons with no answers: 0 of {points} points" in page

    command.run([submissions], out=tmp_path / "out", lessons=["02"])
    assert "--lesson" not in capsys.readouterr().out and rows(tmp_path / "out/gradebook.csv")[1][2] == "10"


@pytest.mark.parametrize(
    ("asked", "lesson"), [("04", "04_plain"), ("4", "04_plain"), ("04b", "04b_more"), ("4B", "04b_more")]
)
def test_a_lessons_number_may_end_in_a_letter(asked, lesson):
    known = {"04b_more": [], "04_plain": []}
    assert assignment._find(asked, known) == lesson
    assert assignment.Assignment(known, [], {}).named_in(f"Ana_{lesson.partition('_')[0]}.ipynb") == [lesson]


@pytest.mark.parametrize("writes", range(10))
def test_a_disk_that_fills_at_any_write_leaves_whole_files(submissions, tmp_path, graded, monkeypatch, writes):
    out = tmp_path / "results"
    command.run([submissions], out=out)
    old = {path: content for path, (content, _) in snapshot(out).items()}
    hand_in(submissions, {f"bob/{FILE}": own("changed"), f"ana/{FILE}": b""})
    with full_disk(after=writes), pytest.raises(GradingError, match=r"results/.*: No space left"):
        command.run([submissions], out=out)
    between = snapshot(out)
    graded.clear()
    command.run([submissions], out=out)
    assert len(graded) == (writes == 0)
    whole = {path: content for path, (content, _) in between.items() if path.suffix != ".xlsx" and path.name[0] != "."}
    assert all(content in (old.get(path), path.read_bytes()) for path, content in whole.items())


def test_without_bubblewrap_it_says_so_before_grading(submissions, tmp_path, monkeypatch, capsys):
    def grade(_):
        assert "No sandbox: bubblewrap" in capsys.readouterr().err
        raise KeyboardInterrupt

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(grade_notebook.NotebookGrader, "grade", grade)
    with pytest.raises(KeyboardInterrupt):
        command.run([submissions], out=tmp_path / "out", jobs=1)


def test_what_cannot_be_graded_gets_a_message(submissions, tmp_path):
    hand_in(tmp_path, {"empty/notes.txt": b"", "other/x.ipynb": notebook(), "bad.py": b"\n1 / 0"})
    for paths, options, message in [
        (["missing"], {}, "does not exist"),
        (["empty"], {}, "Found no notebook"),
        (["other"], {}, "x.ipynb answers no exercise"),
        ([submissions], {"lessons": ["99"]}, "No lesson with exercises is called '99'"),
        ([submissions], {"exercises": tmp_path / "bad.py"}, "bad.py, line 2: ZeroDivisionError"),
        ([submissions], {"out": submissions}, "a folder of its own"),
    ]:
        with pytest.raises(GradingError, match=message):
            command.run([tmp_path / path for path in paths], **options)


def test_a_broken_check_is_not_the_students_failure_and_is_not_kept(tmp_path, capsys):
    checks = b"""
from coda_mini.course.checks import Value, exercise
@exercise("broken", lesson="week", points=1, form=Value())
def first(): return 1 / 0
@exercise("sound", lesson="week", points=2, form=Value())
def second(): return 2
"""
    hand_in(tmp_path, {"checks.py": checks, "in/ana/x.ipynb": notebook(cell("first = 1\nsecond = 2"))})
    assert not command.run([tmp_path / "in"], out=tmp_path / "out", exercises=tmp_path / "checks.py")
    assert rows(tmp_path / "out/grades.csv")[1:] == [
        ["ana", "broken", "", "", "1"],
        ["ana", "sound", "passed", "2", "2"],
    ]
    assert "NOT GRADED" in capsys.readouterr().out and not list(tmp_path.glob("out/.cache/*"))


def test_a_kernel_that_cannot_start_is_not_the_students_crash(tmp_path):
    hand_in(tmp_path / "in", {f"ana/{FILE}": answered()})
    assert not command.run([tmp_path / "in"], out=tmp_path / "out", limits=Limits(memory=10 * MB))
    assert {row[2] for row in rows(tmp_path / "out/grades.csv")[1:]} == {""}


def start(tmp_path, *options):
    (tmp_path / "tmp").mkdir(exist_ok=True)
    line = [sys.executable, "-m", "coda_mini", "grade", "submissions", "--out", "results", "--jobs", "1", *options]
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    return psutil.Popen(
        line, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["--sandbox", "--no-sandbox"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupt_loses_nothing_and_leaves_nothing(submissions, tmp_path, number, sandbox):
    hand_in(submissions, {f"bob/{FILE}": answered(dequantise=dequantise("open('here', 'w')", "while True: pass"))})
    grader = start(tmp_path, sandbox)
    wait_for(lambda: list(tmp_path.glob("tmp/*/here")))
    family = grader.children(recursive=True)
    grader.send_signal(number)
    said = grader.communicate(timeout=60)[0]
    assert grader.returncode != 0 and "Traceback" not in said
    wait_for(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in family))
    assert number == signal.SIGKILL or not list(tmp_path.glob("tmp/coda-mini-*"))

    hand_in(submissions, {f"bob/{FILE}": own("bob")})
    assert "Notebooks run: 1. Already known: 1." in start(tmp_path, sandbox).communicate()[0]
    assert (tmp_path / "results/grades.csv").read_text() == expected_csv({"ana": PASSED, "bob": PASSED})


@pytest.mark.slow
def test_names_survive_a_locale_that_cannot_spell_them(tmp_path, monkeypatch):
    hand_in(tmp_path / "submissions", {f"李明/{FILE}": b"", os.fsdecode(b"M\xfcller/02.ipynb"): b""})
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert "Unreadable: M?ller" in start(tmp_path).communicate()[0]
    assert sorted(path.stem for path in tmp_path.glob("results/feedback/*")) == ["Müller", "李明"]


@pytest.mark.slow
def test_two_runs_at_once_take_turns_and_do_the_work_once(submissions, tmp_path):
    graders = [start(tmp_path), start(tmp_path)]
    said = "".join(grader.communicate()[0] for grader in graders)
    assert [grader.returncode for grader in graders] == [0, 0]
    assert "Waiting for another run" in said and "Notebooks run: 2." in said and "Notebooks run: 0." in said
    assert len(json.loads((tmp_path / "results/results.json").read_text())["students"]) == 2


@pytest.mark.slow
def test_many_short_statements_use_up_the_notebooks_time(tmp_path):
    naps = "import time\nnaps = []\n" + "naps.append(time.sleep(0.2))\n" * 200
    hand_in(tmp_path / "in", {f"ana/{FILE}": notebook(cell(naps + dequantise("return naps")))})
    command.run([tmp_path / "in"], out=tmp_path / "out", limits=Limits(seconds=1))
    assert rows(tmp_path / "out/grades.csv")[2][1:3] == ["dequantise-late", "timeout"]
