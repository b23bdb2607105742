"""Writes results to a folder: tables for machines and spreadsheets, and pages for people."""

import csv
import dataclasses
import hashlib
import io
import json
import os
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import openpyxl

from coda_mini.judge.grading import manifest
from coda_mini.judge.grading.results import FORMAT, STATUSES, UNGRADED, Grade, Outcome, Results, Student

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Failure:
    """The students who failed one exercise in one way."""

    example: Grade
    students: list[str]
    # A hint may quote the student's own figures, so each goes with the students who got it.
    by_explanation: dict[str, list[str]] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Tally:
    """How the class did on one exercise."""

    exercise: Grade
    statuses: Counter[str]
    failures: list[Failure]


def check(out: Path, students: Iterable[str]) -> None:
    """Refuses a folder that `write` would refuse, so that this is known before the work."""
    manifest.check(
        out, [*(out / name for name in _OF_THE_CLASS), *(_path(out, page) for page in _pages(students).values())]
    )


def write(results: Results, out: Path) -> list[Path]:
    """Returns the feedback pages that it removed, of students who are no longer in the class."""
    pages = _pages(student.name for student in results.students)
    files = {
        _path(out, pages[one.name]): _render("feedback.html", student=one, untouched=untouched_lessons([one]))
        for one in results.students
    }
    files |= {out / name: make(results) for name, make in _OF_THE_CLASS.items()}
    return manifest.replace(out, files, former=(out / "feedback").glob("*.html"))


def tally(results: Results) -> list[Tally]:
    """A tally for each exercise, with its commonest way of failing first."""
    tallies = []
    for grades in zip(*(student.grades for student in results.students), strict=True):
        failures: dict[tuple[str, str], Failure] = {}
        for student, grade in zip(results.students, grades, strict=True):
            if grade.outcome.status != "passed":
                failure = failures.setdefault((grade.outcome.status, grade.outcome.cause), Failure(grade, []))
                failure.students.append(student.name)
                failure.by_explanation.setdefault(_explanation(grade.outcome), []).append(student.name)
        commonest = sorted(failures.values(), key=lambda failure: -len(failure.students))
        tallies.append(Tally(grades[0], Counter(grade.outcome.status for grade in grades), commonest))
    return tallies


def _explanation(outcome: Outcome) -> str:
    return outcome.message if outcome.status == UNGRADED else outcome.hint


def untouched_lessons(students: Sequence[Student]) -> list[str]:
    """The lessons in which none of these students attempted anything. A sole lesson is never among them."""
    grades = [grade for student in students for grade in student.grades]
    # A file that cannot be read is held against every lesson that has no other, and says nothing of which it was for.
    begun = {grade.lesson for grade in grades if grade.outcome.status not in ("unattempted", "unreadable")}
    lessons = list(dict.fromkeys(grade.lesson for grade in grades))
    return [lesson for lesson in lessons if lesson not in begun] if len(lessons) > 1 else []


def _pages(students: Iterable[str]) -> dict[str, str]:
    """Each student's page in feedback/: safe on any file system, and distinct even on one that ignores case."""
    plain = {name: re.sub(r"[^\w-]+", "_", name).strip("_-")[:50] for name in students}
    uses = Counter(stem.casefold() for stem in plain.values())
    return {
        name: f"{stem}.html"
        if stem and uses[stem.casefold()] == 1
        else f"{stem}.{hashlib.sha256(name.encode()).hexdigest()[:8]}.html".lstrip(".")
        for name, stem in plain.items()
    }


def _path(out: Path, page: str) -> Path:
    return out / "feedback" / os.fsdecode(page.encode())  # UTF-8 as the links are, whatever the locale


def _render(template: str, **values: object) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace")


def _summary(results: Results) -> bytes:
    totals = [student.points for student in results.students if student.points is not None]
    return _render(
        "summary.html",
        results=results,
        pages=_pages(student.name for student in results.students),
        tallies=tally(results),
        untouched=untouched_lessons(results.students),
        median=statistics.median(totals) if totals else None,
        statuses=(*STATUSES, UNGRADED),
    )


def _record(results: Results) -> bytes:
    pages = _pages(student.name for student in results.students)
    students = [{**dataclasses.asdict(one), "feedback": f"feedback/{pages[one.name]}"} for one in results.students]
    record = {"format": FORMAT, **results.settings, "notes": results.notes, "students": students}
    return json.dumps(record, indent=1).encode()


def _grades(results: Results) -> list[list[object]]:
    header: list[object] = ["student", "exercise", "status", "points", "max_points"]
    return [header] + [
        [student.name, grade.exercise, grade.outcome.status, grade.points, grade.max_points]
        for student in results.students
        for grade in student.grades
    ]


def _gradebook(results: Results) -> list[list[object]]:
    header: list[object] = ["student", "total", "out_of", *(grade.exercise for grade in results.students[0].grades)]
    return [header] + [
        [student.name, student.points, student.max_points, *(grade.points for grade in student.grades)]
        for student in results.students
    ]


def _csv(rows: Iterable[Sequence[object]], line_end: str) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows([map(_as_text, row) for row in rows])
    return text.getvalue()


def _as_text(value: object) -> object:
    """An apostrophe stops a spreadsheet from running a name. In some countries a cell also starts after `;`."""
    return re.sub(r"""(^|;)(?=[ "]*[-=+@])""", r"\1'", value) if isinstance(value, str) else value


def _workbook(rows: list[list[object]]) -> bytes:
    """Unlike a CSV, it keeps the zeros of student 00123, and does not depend on a country's separator."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title, sheet.freeze_panes = "Grades", "B2"
    for row in rows:
        sheet.append(row)
    for column in sheet.columns:
        width = max(len(str(cell.value)) for cell in column)
        sheet.column_dimensions[column[0].column_letter].width = min(width, 40) + 2
    for cell in sheet["A"]:
        cell.data_type = "s"  # never a formula
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


_OF_THE_CLASS: dict[str, Callable[[Results], bytes]] = {
    "summary.html": _summary,
    # The byte-order mark is how Excel knows that Müller is UTF-8.
    "gradebook.csv": lambda results: _csv(_gradebook(results), "\r\n").encode("utf-8-sig"),
    "gradebook.xlsx": lambda results: _workbook(_gradebook(results)),
    "grades.csv": lambda results: _csv(_grades(results), "\n").encode(),
    "results.json": _record,
}
