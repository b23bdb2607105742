"""Reads a class list, as a spreadsheet or a learning platform saves one."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import openpyxl
from bs4 import UnicodeDammit

from coda_mini.judge.grading.collect_files import clean
from coda_mini.judge.grading.results import GradingError
from coda_mini.judge.grading.students import names
from coda_mini.judge.sandbox.limits import MB

MAX_BYTES, MAX_UNPACKED, MAX_ROWS, MAX_COLUMNS = 10 * MB, 100 * MB, 20_000, 1000
_MAX_TITLE_ROWS = 20
# What each kind of column is headed, without case, accents, spaces or punctuation.
_HEADINGS = {
    "first": r"(student)?(first|given|fore)names?|first|vorname|prenom|nombres?|voornaam",
    "last": r"(student)?(last|family|sur)names?|last|nachname|familienname|nom(defamille)?|apellidos?|achternaam",
    "name": r"(students?|learners?|participants?)?(full|display|sortable)?(names?)?"
    r"|(last|sur)(name)?first(name)?|vollstandigername|nomcomplet|nombrecompleto|teilnehmer(in)?|etudiant",
    "email": r"(student)?e?mail(address|adresse)?|adresse(de)?(courriel|e?mail)|courriel|correo(electronico)?",
    "id": r"(student|user|sis|sisuser|sislogin|login|orgdefined|net|github)?id(number)?|sid|student(number|no|nr)"
    r"|(github)?user(name)?|login|github|matrikel(nummer|nr)|anmeldename|benutzername",
    "identifier": r"(roster)?identifier",  # a name on GitHub Classroom, and `Participant 81234` on Moodle
    "role": r"roles?",
}
_STAFF = r"teacher|instructor|ta|teachingassistant|noneditingteacher|grader|designer|observer|reader|professor"
# Rows that platforms and spreadsheets add among the students.
_NOT_STUDENTS = r"pointspossible|studenttest|teststudent|date|points|(class)?average|mean|median|(grand)?total|sum"

Table = list[list[str]]


@dataclass(frozen=True)
class Person:
    name: str  # for the gradebook, and distinct from everyone else's
    full_name: str
    ids: tuple[str, ...]  # numbers, user names and e-mail addresses


def read(path: Path) -> list[Person]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise GradingError(f"{path} is over {MAX_BYTES // MB} MB. Keep only the columns that name the students.")
    if content.startswith((b"\xd0\xcf\x11\xe0", b"%PDF")) or content.lstrip().startswith((b"<", b"{", b"[")):
        raise GradingError(f"{path} is not a class list that can be read. Save it as CSV or as .xlsx.")
    tables = _sheets(content, path) if content.startswith(b"PK\3\4") else _text_tables(content, path)
    rows = _rows_under_headings(tables) or _plain_names(tables, path)
    return _people(rows, path)


def _sheets(content: bytes, path: Path) -> list[Table]:
    try:
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if unpacked > MAX_UNPACKED:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED // MB} MB")
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some platforms declare every sheet to be one cell
            return [_table(sheet.values, path) for sheet in sheets]
    except GradingError:
        raise
    except Exception as error:  # openpyxl raises many kinds on a damaged file
        raise GradingError(f"{path} cannot be read as a workbook ({error}). Save it as CSV or as .xlsx.") from None


def _text_tables(content: bytes, path: Path) -> list[Table]:
    """The text as it reads with each separator."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise GradingError(f"{path} is not text in a known encoding. Save it as CSV UTF-8, or as .xlsx.")
    if text.count('"') % 2:  # it would swallow the students below it
        line = next(number for number, line in enumerate(text.splitlines(), start=1) if line.count('"') % 2)
        raise GradingError(f"{path}, line {line}: a quotation mark is never closed. Delete it, or close it.")
    try:
        readers = (csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True) for mark in ",;\t|")
        return [_table(reader, path) for reader in readers]
    except csv.Error as error:
        raise GradingError(f"{path} cannot be read as CSV ({error}). Save it again from a spreadsheet.") from None


def _table(rows: Iterator[list[str]], path: Path) -> Table:
    table = ([_text(value) for value in row[:MAX_COLUMNS]] for row in rows if any(row))
    kept = list(islice(filter(any, table), MAX_ROWS + 1))
    if len(kept) > MAX_ROWS:
        raise GradingError(f"{path} has over {MAX_ROWS:,} rows. Keep only this class's students.")
    return kept


def _text(value: object) -> str:
    text = "" if value is None else " ".join(str(value).split())
    # Brightspace puts # before an id, a spreadsheet may put ' or ="", and a whole number may have been given a .0.
    text = re.sub(r"""^[#']|^="(.*)"$|(?<=\d)\.0$""", r"\1", text)
    return clean(text) if re.search(r"[^\W_]", text) else ""  # a dash or a rule stands for nothing


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", names.fold(text))


def _kind(heading: str) -> str | None:
    if heading == "Sid":  # a student in a list with no headings. Gradescope's column is SID
        return None
    squeezed = _squeezed(re.sub(r"\(.*\)", "", heading))
    return next((kind for kind, pattern in _HEADINGS.items() if squeezed and re.fullmatch(pattern, squeezed)), None)


def _rows_under_headings(tables: list[Table]) -> list[tuple[str, tuple[str, ...]]]:
    """Each student's name and ids. The heading row is the first that names the most columns."""
    candidates = [(table, index) for table in tables for index in range(min(len(table), _MAX_TITLE_ROWS))]

    def columns_named(candidate: tuple[Table, int]) -> tuple[int, int]:
        table, index = candidate
        count = sum(_kind(heading) not in (None, "role") for heading in table[index])
        return count, count and len(table[index])

    if not candidates or not columns_named(best := max(candidates, key=columns_named))[0]:
        return []
    table, index = best
    headings, found = table[index], []
    kinds = [_kind(heading) for heading in headings]
    for row in table[index + 1 :]:
        if len(headings) == 1:  # a comma in the one column is part of a name
            row = [", ".join(filter(None, row))]
        cells = {
            kind: [cell for cell, its in zip(row, kinds, strict=False) if its == kind and cell] for kind in _HEADINGS
        }
        name, ids = _name(cells), (*cells["id"], *cells["email"], *cells["identifier"], *cells["name"][1:])
        is_staff = any(re.fullmatch(_STAFF, _squeezed(role)) for role in cells["role"])
        is_summary = re.fullmatch(_NOT_STUDENTS, _squeezed(name or "".join(ids[:1])))
        if (name or ids) and row != headings and not is_staff and not is_summary:
            found.append((name, tuple(cell for cell in (*ids, *cells["name"][:1]) if cell != name)))
    return found or [("", ())]


def _name(cells: dict[str, list[str]]) -> str:
    first, last = cells["first"][:1], cells["last"][:1]
    whole = [*(cell for cell in cells["identifier"] if not names.has_digit(cell)), *cells["name"]][:1]
    if first and last:
        return " ".join(first + last)
    # `Name` beside only `First name` or only `Surname` may be the other half.
    half = first + last
    if half and whole and half[0] not in whole[0]:
        return " ".join(first + whole + last)
    return "".join(whole or half)


def _plain_names(tables: list[Table], path: Path) -> list[tuple[str, tuple[str, ...]]]:
    """With no headings, each row is a name, and perhaps numbers and e-mail addresses."""
    table = max(tables, key=lambda table: sum(len(row) > 1 for row in table), default=[])
    found: list[tuple[str, tuple[str, ...]]] = []
    for row in table:
        ids = tuple(cell for cell in row if "@" in cell or names.has_digit(cell))
        name = [cell for cell in row if cell and cell not in ids]
        is_heading = not found and not ids and len(name) > 1 and any(map(names.has_digit, table[-1]))
        if len(name) > 2 or is_heading:
            raise GradingError(
                f"{path} has no heading that says which column names the students. Its first row is: "
                f"{', '.join(table[0])[:200]}. "
                "Head a column Name, or First name and Last name, or Username, ID or Email."
            )
        found.append((", ".join(name), ids))
    return found


def _people(rows: list[tuple[str, tuple[str, ...]]], path: Path) -> list[Person]:
    rows = [(name, ids) for name, ids in rows if name or ids]
    if not rows:
        raise GradingError(f"{path} lists no students.")
    for (name, ids), count in Counter(rows).items():
        if count > 1 and not ids:
            raise GradingError(
                f"{path} lists {name} {count} times. Delete the repeats, or add a column headed ID to tell them apart."
            )
    rows = list(dict.fromkeys(rows))  # a student in two sections is listed twice
    name_uses = Counter(name for name, _ in rows)
    id_uses = Counter(id for _, ids in rows for id in set(ids))
    people = []
    for name, ids in rows:
        own = [id for id in ids if id_uses[id] == 1] or [", ".join(ids)]
        shown = name if name and name_uses[name] == 1 else f"{name} ({own[0]})" if name else own[0]
        people.append(Person(shown, name, ids))
    return people
