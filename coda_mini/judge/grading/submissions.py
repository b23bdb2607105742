"""From the files handed in to one notebook for each student and lesson."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coda_mini.judge.grading import statements, student_names
from coda_mini.judge.grading.assignment import Assignment
from coda_mini.judge.grading.collect_files import Entry, clean, collect
from coda_mini.workshop import notebook_io, stubs

MAX_CODE, MAX_LINES = 200_000, 10_000  # characters and lines in a notebook's code cells
_COURSE_FOLDERS = ("lessons", "solutions", "docs", "coda_mini", "backups")  # beside exercises/


@dataclass(frozen=True)
class Submission:
    """A file, cut down to its code so that a class of any size fits in memory."""

    parts: tuple[str, ...]
    modified: float = 0.0
    lessons: Sequence[str] = ()
    cells: Sequence[tuple[int, str]] = ()
    problem: str = ""  # why it is unreadable
    untouched: bool = False  # it is as it was handed out
    has_answers: bool = False
    is_folder: bool = False
    is_notebook: bool = True

    @property
    def name(self) -> str:
        return "/".join(self.parts)


@dataclass
class Roster:
    files: dict[str, list[Submission]] = field(default_factory=dict)  # by student
    notes: list[str] = field(default_factory=list)


# Of two files for the same work, the first rule that tells them apart chooses.
_RULES: dict[str, Callable[[Submission], object]] = {
    "it can be read": lambda file: not file.problem,
    "it has answers": lambda file: file.has_answers,
    "it has the highest copy number": lambda file: student_names.copy_number(file.parts[-1]),
    "it was changed last": lambda file: file.modified,
    "its name sorts last": lambda file: file.name,
}


def choose(files: Sequence[Submission]) -> tuple[Submission, str]:
    """The file to grade, and a note that says why if there were others."""
    *others, best = sorted(files, key=lambda file: [rule(file) for rule in _RULES.values()])
    if not others:
        return best, ""
    reason = next((why for why, rule in _RULES.items() if rule(best) != rule(others[-1])), "it was given last")
    passed_over = ", ".join(file.name for file in reversed(others))
    return best, f"Graded {best.name}, because {reason}. Passed over for the same work: {passed_over}."


def find(paths: Sequence[Path], assignment: Assignment, skip: Path | None = None) -> Roster:
    roster = Roster()
    owned: dict[tuple[str, str], list[Submission]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        files = _without_course_material([_read(entry, assignment) for entry in collect(path, skip)], roster.notes)
        for owner, file in _owners(path, files):
            if owner is None:
                roster.notes.append(f"Left out {file.name}, which is not a notebook.")
            else:
                owned[owner] += [] if file.is_folder else [file]
    numbers = defaultdict(list)
    for name, number in owned:
        numbers[name].append(number)
    for (name, number), files in sorted(owned.items(), key=lambda item: (item[0][0].casefold(), item[0])):
        # Two students may share a name, and only the platform's number tells them apart.
        roster.files.setdefault(f"{name} ({number})" if number and len(numbers[name]) > 1 else name, []).extend(files)
    return roster


def _read(entry: Entry, assignment: Assignment) -> Submission:
    file = Submission(entry.parts, entry.modified, assignment.named_in(entry.parts[-1]))
    if entry.problem:
        return dataclasses.replace(file, problem=f"{file.name} {entry.problem}")
    if entry.content is None:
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


def _is_one_learners(folder: str, files: list[Submission]) -> bool:
    """Whether this is a copy of the course or its exercises/, where a file's name says nothing of its author."""
    work = [file for file in files if file.lessons and file.is_notebook]
    if folder == "exercises":
        return any(
            len(file.parts) == 1 and not student_names.in_file_name(file.parts[0], file.lessons) for file in work
        )
    return bool(work) and all(file.parts[0] == "exercises" for file in work)


def _owners(path: Path, files: list[Submission]) -> Iterator[tuple[tuple[str, str] | None, Submission]]:
    """Each file with its student's name and platform number, or with None if it is nobody's."""
    names = [clean(part) for part in reversed(path.resolve().parts)]
    if path.is_file():
        names = [student_names.in_file_name(names[0], ()), *names[1:]] if path.suffix.lower() == ".zip" else names[1:]
    holder = next((name for name in names if name and name != "exercises"), "learner")
    if _is_one_learners(names[0], files):
        yield from (((holder, ""), file) for file in files if file.is_notebook)
        return
    depth = _wrappers(path, files)
    lessons_under: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for file in files:
        lessons_under[file.parts[: depth + 1]].update(file.lessons)
    for file in files:
        if len(file.parts) <= depth:
            continue
        top, is_loose = file.parts[depth], len(file.parts) == depth + 1 and not file.is_folder
        if owner := student_names.on_platform(top):
            yield owner, file
        elif is_loose and not file.is_notebook:
            yield None, file
        elif is_loose or top.lower().endswith(".zip"):
            yield (student_names.in_file_name(top, sorted(lessons_under[file.parts[: depth + 1]])) or holder, ""), file
        else:
            yield (top, ""), file


def _wrappers(path: Path, files: list[Submission]) -> int:
    """How many folders deep the students begin: zipping a folder wraps it in one more."""
    depth = 0
    work = [file.parts for file in files if file.is_notebook and not file.is_folder]
    while work and all(len(parts) > depth + 1 and parts[depth] == work[0][depth] for parts in work):
        name, below = work[0][depth], {parts[depth + 1] for parts in work}
        # One student's folder holds no two files for the same lesson under different names. A class's folder does.
        holds_a_class = any(map(student_names.on_platform, below)) or (path.is_file() and _differ(files, depth + 1))
        if student_names.on_platform(name) or not (student_names.in_file_name(name, ()) == "" or holds_a_class):
            break
        depth += 1
    return depth


def _differ(files: list[Submission], depth: int) -> bool:
    names = defaultdict(set)
    for file in files:
        for lesson in file.lessons if len(file.parts) > depth else ():
            names[lesson].add(student_names.in_file_name(file.parts[depth], file.lessons))
    return any(len(found - {""}) > 1 for found in names.values())
