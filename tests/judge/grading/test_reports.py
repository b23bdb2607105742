import json
import re

import openpyxl
import pytest

from coda_mini.judge.grading import console, manifest, reports
from coda_mini.judge.grading.results import STATUSES, UNGRADED, Grade, GradingError, Outcome, Results, Student
from tests.judge.grading.classroom import hand_in, rows, snapshot

SETTINGS = {"coda_mini": "1", "checks": "c", "seed": "0", "sandbox": True, "limits": {"seconds": 9, "memory": 10**9}}
PASS = Outcome("passed", "Right.")


def results(outcomes):
    students = [
        Student(name, [Grade(f"e{points}", "Title", "lesson", points, "f", one) for points, one in enumerate(own, 1)])
        for name, own in outcomes.items()
    ]
    return Results(students, [], SETTINGS, 0, 0)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    formulas = ['=HYPERLINK("a","b")', "+1", "-1", "@SUM(A1)", " =1"]
    plain = ["Müller, Ana", 'The "Ana"', "00123", "李明"]
    names = [*formulas, "a;=1", *plain]
    reports.write(results({name: [PASS, Outcome("wrong", "")] for name in names}), tmp_path)
    guarded = [*(f"'{name}" for name in formulas), "a;'=1", *plain]
    header = ["student", "total", "out_of", "e1", "e2"]
    assert rows(tmp_path / "gradebook.csv") == [header, *([name, "1", "3", "1", "0"] for name in guarded)]
    assert (tmp_path / "gradebook.csv").read_bytes().startswith(b"\xef\xbb\xbfstudent,")
    assert [row[0] for row in rows(tmp_path / "grades.csv")[1::2]] == guarded
    sheet = openpyxl.load_workbook(tmp_path / "gradebook.xlsx").active
    assert list(sheet.values) == [tuple(header), *((name, 1, 3, 1, 0) for name in names)]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}


def test_pages_hold_users_text_as_text_and_need_no_other_file(tmp_path):
    text = '"><script>`<img src=x>`\x1b[2J\ud800'
    made = results({"<script>": [Outcome("wrong", text, text, text, text, text)]})
    made.students[0].notes.append(text)
    reports.write(made, tmp_path)
    for page in (tmp_path / "summary.html", tmp_path / "feedback" / "script.html"):
        html = page.read_text(encoding="utf-8")
        assert "&lt;script&gt;" in html and not re.search(r"<(script|img|link)|url\(", html)
    assert "\x1b" not in console.describe(made)


def test_every_student_has_a_page_of_their_own_and_a_former_one_has_none(tmp_path):
    reports.write(results({"former": [PASS]}), tmp_path)
    (tmp_path / "feedback" / "my notes.html").touch()
    names = ["ana", "Ana", "ana!", "..", "/", "é" * 300]
    reports.write(results({name: [PASS] for name in names}), tmp_path)
    record = json.loads((tmp_path / "results.json").read_text())
    pages = {student["feedback"] for student in record["students"]}
    assert record["format"] == 1 and len({page.casefold() for page in pages}) == len(names)
    assert {f"feedback/{path.name}" for path in (tmp_path / "feedback").iterdir()} == pages | {"feedback/my notes.html"}


def test_failures_are_counted_by_cause():
    axis, mask = Outcome("wrong", "", "axis"), Outcome("wrong", "", "mask")
    [tally] = reports.tally(results({"a": [axis], "b": [mask], "c": [mask], "d": [PASS]}))
    assert tally.statuses == {"wrong": 3, "passed": 1}
    assert [(way.example.outcome.cause, way.students) for way in tally.failures] == [
        ("mask", ["b", "c"]),
        ("axis", ["a"]),
    ]


def test_the_summary_gives_each_student_their_own_figures(tmp_path):
    hints = {"ana": "Every value is 2 times", "bob": "Every value is 0.5 times", "cy": "Every value is 2 times"}
    made = results({name: [Outcome("wrong", "", "constant_factor", hint)] for name, hint in hints.items()})
    reports.write(made, tmp_path)
    text = " ".join(re.sub("<[^>]*>", " ", (tmp_path / "summary.html").read_text(encoding="utf-8")).split())
    assert "Constant factor. Every value is 2 times ana , cy Every value is 0.5 times bob" in text
    assert "constant_factor (3)" in console.describe(made)


def test_only_a_pass_earns_points_and_it_earns_them_all(tmp_path):
    reports.write(results({status: [Outcome(status, "")] * 2 for status in STATUSES}), tmp_path)
    totals = {row[0]: row[1] for row in rows(tmp_path / "gradebook.csv")[1:]}
    assert totals == dict.fromkeys(STATUSES, "0") | {"passed": "3"}


def test_a_fault_leaves_no_points_and_no_total(tmp_path):
    reports.write(results({"ana": [PASS, Outcome(UNGRADED, "The disk is full.")]}), tmp_path)
    assert rows(tmp_path / "grades.csv")[2] == ["ana", "e2", "", "", "2"]
    assert rows(tmp_path / "gradebook.csv")[1] == ["ana", "", "3", "1", ""]
    assert "The disk is full." in (tmp_path / "summary.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["gradebook.xlsx", "gradebook.csv", "grades.csv", "results.json", "feedback/ana.html"])
@pytest.mark.parametrize("earlier_run", [True, False])
def test_a_file_that_a_person_changed_or_put_there_is_never_replaced(tmp_path, name, earlier_run):
    if earlier_run:
        reports.write(results({"ana": [PASS]}), tmp_path)
    before = snapshot(hand_in(tmp_path, {name: b"one more point for ana"}))
    for refused in (
        lambda: reports.check(tmp_path, ["ana"]),
        lambda: reports.write(results({"ana": [PASS]}), tmp_path),
    ):
        with pytest.raises(GradingError, match=f"Will not replace .*{name}"):
            refused()
    assert snapshot(tmp_path) == before
    (tmp_path / name).rename(tmp_path / "mine")
    reports.write(results({"ana": [PASS]}), tmp_path)
    assert rows(tmp_path / "grades.csv")[1] == ["ana", "e1", "passed", "1", "1"]


def test_a_former_students_page_is_kept_if_it_was_edited_or_copied(tmp_path):
    reports.write(results({"ana": [PASS], "bob": [PASS], "cy": [PASS]}), tmp_path)
    pages = tmp_path / "feedback"
    hand_in(pages, {"bob.html": b"See me", "cy copy.html": (pages / "cy.html").read_bytes()})
    assert reports.write(results({"ana": [PASS]}), tmp_path) == [pages / "cy.html"]
    assert sorted(path.stem for path in pages.iterdir()) == ["ana", "bob", "cy copy"]


@pytest.mark.parametrize(("content", "message"), [(b'{"format": 2}', "later coda-mini"), (b'{"form', "is damaged")])
def test_results_of_a_later_or_unknown_format_are_left_alone(tmp_path, content, message):
    before = snapshot(hand_in(tmp_path, {manifest.MANIFEST: content}))
    with pytest.raises(GradingError, match=message):
        reports.write(results({"ana": [PASS]}), tmp_path)
    assert snapshot(tmp_path) == before
