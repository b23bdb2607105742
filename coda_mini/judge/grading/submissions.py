"""From the files handed in to the students, each with their files."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coda_mini.judge.grading import statements
from coda_mini.judge.grading.assignment import Assignment
from coda_mini.judge.grading.collect_files import GRADESCOPE_METADATA, Entry, collect
from coda_mini.judge.grading.results import GradingError
from coda_mini.judge.grading.students import class_list, from_class_list, from_names, layout, names, platforms
from coda_mini.judge.grading.submitted_file import Submission, repeated_lessons, some
from coda_mini.judge.terminal_text import printable
from coda_mini.workshop import notebook_io, stubs

MAX_CODE, MAX_LINES = 200_000, 10_000  # characters and lines in a notebook's code cells
_COURSE_FOLDERS = ("lessons", "solutions", "docs", "coda_mini", "backups")  # beside exercises/
_MOST_DOUBTS = 20  # to print


@dataclass
class Roster:
    files: dict[str, list[Submission]] = field(default_factory=dict)  # by student
    notes: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)  # about who is who, for the instructor to check
    uploads: dict[str, platforms.Upload] = field(default_factory=dict)


def find(paths: Sequence[Path], assignment: Assignment, skip: Path | None = None, listed: Path | None = None) -> Roster:
    """`listed` is a class list. Refuses, with every reason, if it is not clear whose each notebook is."""
    people = class_list.read(listed) if listed else None
    roster = Roster()
    files: list[Submission] = []
    learners: dict[str, list[Submission]] = {}  # whose own copy of the course was given
    doubts: list[str] = []
    for path in {path.resolve(): path for path in paths}.values():
        given = _read_all(path, assignment, skip, roster)
        if people is None and _is_one_learners(given):
            name = layout.holder(given[0].root)
            if repeated_lessons([earlier := learners.setdefault(name, []), given]) and earlier[0].root != given[0].root:
                doubts.append(
                    f"{earlier[0].root} and {given[0].root} would count as one student, {name}. "
                    "Give the folder that holds all the students' folders."
                )
            earlier += [file for file in given if file.is_notebook]
        else:
            files += given

    roster.uploads |= platforms.recognise(files, doubts if people is None else [])
    if people is None:
        students = from_names.find(files, roster.uploads, doubts, roster.guesses)
    else:
        students = from_class_list.find(files, roster.uploads, people, doubts)
    if doubts:
        raise GradingError(_refusal(list(dict.fromkeys(doubts)), people))
    for name in sorted({*learners, *students}, key=lambda name: (name.casefold(), name)):
        roster.files[name] = [file for file in learners.get(name, []) + students.get(name, []) if not file.is_folder]

    owned = {file for theirs in students.values() for file in theirs}
    for file in files:
        is_a_list = file.parts[-1] == GRADESCOPE_METADATA or (listed and file.parts[-1] == listed.name)
        if file not in owned and not file.is_folder and not is_a_list:
            why = "has no answers and no student's name" if file.is_notebook else "is not a notebook"
            roster.notes.append(f"Left out {file.name}, which {why}.")
    return roster


def _refusal(doubts: list[str], people: list[class_list.Person] | None) -> str:
    lines = ["Nothing was graded, because it is not clear whose work some files are.", ""]
    lines += [f"- {doubt}" for doubt in doubts[:_MOST_DOUBTS]]
    lines += [f"- And {len(doubts) - _MOST_DOUBTS} more."] if doubts[_MOST_DOUBTS:] else []
    if people:
        lines += ["", f"The class list was read as: {some(person.name for person in people)}."]
    else:
        lines += ["", "Or say who is in the class: add --class-list FILE, a CSV or .xlsx file with a column of names."]
    return printable("\n".join(lines))


def _read_all(path: Path, assignment: Assignment, skip: Path | None, roster: Roster) -> list[Submission]:
    is_notebook = path.is_file() and path.suffix.lower() != ".zip"
    root, files = path.parent if is_notebook else path, []
    for entry in collect(path, skip):
        files.append(_read(entry, root, assignment))
        *folders, name = entry.parts
        is_in_the_export = not folders or re.fullmatch(r"assignment_\d+_export.*", folders[-1])
        is_students_own = any(folder.startswith("submission_") for folder in folders)
        if name == GRADESCOPE_METADATA and entry.content and is_in_the_export and not is_students_own:
            roster.uploads |= platforms.gradescope(entry.content, files[-1].path)
    return _without_course_material(files, roster.notes)


def _read(entry: Entry, root: Path, assignment: Assignment) -> Submission:
    file = Submission(root, entry.parts, entry.modified, assignment.named_in(entry.parts[-1]))
    if entry.problem:
        return dataclasses.replace(file, problem=f"{file.name} {entry.problem}")
    if entry.content is None or entry.parts[-1] == GRADESCOPE_METADATA:
        problem = f"{file.name} is not a notebook. Hand in the .ipynb file."
        return dataclasses.replace(file, problem=problem, is_folder=entry.is_folder, is_notebook=False)
    try:
        notebook = notebook_io.parse(entry.content, file.name)
        numbered = enumerate(notebook["cells"], start=1)
        cells = [(number, cell["source"]) for number, cell in numbered if cell["cell_type"] == "code"]
        text = "\n".join(source for _, source in cells)
        if len(text) > MAX_CODE or text.count("\n") >= MAX_LINES:
            limit = f"{MAX_CODE:,} characters or {MAX_LINES:,} lines"
            raise notebook_io.NotebookError(f"{file.name} has over {limit} of code. Delete some cells.")
    except notebook_io.NotebookError as error:
        lessons = assignment.recognise(entry.content[:MAX_CODE].decode(errors="replace"), set())
        return dataclasses.replace(file, problem=str(error), lessons=lessons or file.lessons)
    code = statements.split(cells)
    defined = {name for statement in code for name in statement.defines}
    lessons = assignment.recognise(text, defined) or list(file.lessons)
    blank_cells = {statement.cell for statement in code if statement.blank}
    filled = {name for statement in code if statement.cell not in blank_cells for name in statement.defines}
    has_answers = any(exercise.name in filled for lesson in lessons for exercise in assignment.known[lesson])
    untouched = stubs.is_untouched(notebook) and not has_answers
    return dataclasses.replace(file, lessons=lessons, cells=cells, untouched=untouched, has_answers=has_answers)


def _without_course_material(files: list[Submission], notes: list[str]) -> list[Submission]:
    """In a whole copy of the course, the solutions and lessons beside exercises/ are not the student's work."""
    copies = {file.parts[: file.parts.index("exercises")] for file in files if "exercises" in file.parts}
    material = {(*copy, name) for copy in copies for name in _COURSE_FOLDERS}
    kept, solutions = [], set()
    for file in files:
        folders = material.intersection(file.parts[: depth + 1] for depth in range(len(file.parts)))
        solutions |= {"/".join(folder) for folder in folders if folder[-1] == "solutions"}
        kept += [] if folders else [file]
    notes += [f"Left out {name}/, which lies beside exercises/ as the course's own does." for name in sorted(solutions)]
    return kept


def _is_one_learners(files: list[Submission]) -> bool:
    """Whether this is a copy of the course or its exercises/, where a file's name says nothing of its author."""
    work = [file for file in files if file.lessons and file.is_notebook]
    if _holds_several_peoples(work):
        return False
    if work and work[0].root.resolve().name == "exercises":
        return any(len(file.parts) == 1 and not _bears_a_name(file) for file in work)
    in_exercises = bool(work) and all(file.parts[0] == "exercises" for file in work)
    return in_exercises and any(len(file.parts) == 2 and not _bears_a_name(file) for file in work)


def _holds_several_peoples(work: list[Submission]) -> bool:
    """An instructor may also call a folder `exercises`, and collect Ana's and Ben's work there beside the handout."""
    authors: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for file in work:
        words = [word for part in file.parts for word in names.naming_words(part, file.lessons) if word[0].isupper()]
        if words:
            authors[tuple(file.lessons)].add(" ".join(words))
    return any(len(found) > 1 for found in authors.values())


def _bears_a_name(file: Submission) -> bool:
    return bool(names.tidy(names.without_descriptions(names.stem(file.parts[-1]), file.lessons)))
