"""Builds what students are given: exercises with no solutions in them."""

import re
from collections.abc import Sequence
from pathlib import Path

from coda_mini.course.checks import Exercise, catalog
from coda_mini.course.checks.discovery import OWN_CHECKS
from coda_mini.files import write_atomically
from coda_mini.judge.grading.assignment import load_own
from coda_mini.judge.grading.results import GradingError
from coda_mini.workshop import course_copy, notebook_io, stubs
from coda_mini.workshop.folder_lock import sole_use_of
from coda_mini.workshop.notebook_io import Notebook

# However it is spelled: a marker that is nearly right would leave its solution in place.
_MARKER = re.compile(r"(?i)(#|<!--)\s*(BEGIN|END)[ _]+SOLUTION")


def build(solutions: Sequence[Path], out: Path, with_checks: bool = False) -> list[Path]:
    """Writes the exercises of these notebooks, or else the whole course without solutions/. Returns the files.

    Nothing is written unless everything can be, and a file that may hold someone's work is never replaced.
    """
    files = _own(solutions, with_checks) if solutions else _course()
    if any(out.resolve() == path.resolve().parent for path in solutions) or (out / "solutions").exists():
        raise GradingError(f"{out} holds solutions. Give --out a folder of its own.")
    if solutions and not with_checks and (out / OWN_CHECKS).exists():
        raise GradingError(f"{out / OWN_CHECKS} gives away the specifications. Delete it, or add --with-checks.")
    with sole_use_of(out, *{name.partition("/")[0] for name in files if "/" in name}):
        for name, content in files.items():
            if (out / name).exists() and not _is_replaceable(out / name, content):
                raise GradingError(
                    f"{out / name} differs, and may hold someone's work. Move it, or name another folder."
                )
        for name, content in files.items():
            if isinstance(content, bytes):
                write_atomically(out / name, content)
            else:
                notebook_io.write(out / name, content)
    return [out / name for name in files]


def _is_replaceable(path: Path, content: bytes | Notebook) -> bool:
    if isinstance(content, bytes):
        return path.read_bytes() == content
    return stubs.is_untouched(notebook_io.read(path))


def _course() -> dict[str, bytes | Notebook]:
    files: dict[str, bytes | Notebook] = {}
    for name, path in course_copy.originals().items():
        if name.startswith("solutions/") and path.suffix == ".ipynb":
            files[f"exercises/{path.name}"] = stubs.generate(path)  # a checkout's exercises/ may have been filled in
        elif not name.startswith(("solutions/", "exercises/")):
            files[name] = path.read_bytes()
    return files


def _own(solutions: Sequence[Path], with_checks: bool) -> dict[str, bytes | Notebook]:
    files: dict[str, bytes | Notebook] = {}
    for path in solutions:
        checks = path.parent / OWN_CHECKS
        own = load_own(checks) if checks.is_file() else {}
        if path.name in files:
            raise GradingError(f"Two notebooks are called {path.name}. Rename one.")
        files[path.name] = _exercises(path, own, with_checks)
        if own and with_checks and files.setdefault(OWN_CHECKS, checks.read_bytes()) != checks.read_bytes():
            raise GradingError(f"These notebooks have different files called {OWN_CHECKS}. Build a handout for each.")
    return files


def _exercises(path: Path, own: dict[str, Exercise], with_checks: bool) -> Notebook:
    notebook, known = stubs.generate(path), catalog() | own
    if not (found := stubs.exercises_in(notebook)):
        raise GradingError(f"{path} has no cell tagged `answer`. See docs/instructor/exercises.md.")
    for one in found:
        if one.id not in known:
            raise GradingError(f"{path} checks {one.id!r}, which neither the course nor {OWN_CHECKS} beside it has.")
        if one.name != known[one.id].name:
            raise GradingError(f"{path} checks `{one.name}`, but {one.id!r} is answered by `{known[one.id].name}`.")
        if one.id in own and not with_checks:
            one.check["source"] = f'# The grader checks "{one.id}". Keep the name `{one.name}`.'
    for number, cell in enumerate(notebook["cells"], start=1):
        if marker := _MARKER.search(cell["source"]):
            raise GradingError(
                f"{path}: cell {number} of the handout would show a solution, at {marker[0]!r}. In an answer, write "
                f"exactly `{stubs.BEGIN}` and `{stubs.END}`. Tag any other such cell `solution`."
            )
    notebook["metadata"].pop("widgets", None)  # the saved state of the solutions' outputs
    return stubs.stamped(notebook)
