"""What is being graded: the course's exercises and an instructor's own, by the notebook that they belong to."""

import hashlib
import importlib.metadata
import re
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coda_mini.course.checks import Exercise, catalog, load_exercises
from coda_mini.judge.grading.results import GradingError
from coda_mini.paths import PACKAGE

_OWN = "_own.py"


@dataclass(frozen=True)
class Assignment:
    known: dict[str, list[Exercise]]  # by lesson; a notebook is recognised among all of these
    chosen: list[str]  # the lessons to grade; if none, those that are handed in
    sources: dict[str, bytes]  # the files that specify the exercises, by name

    @property
    def own(self) -> str | None:
        """The name of the instructor's file among `sources`."""
        return _OWN if _OWN in self.sources else None

    def recognise(self, text: str, defined: set[str]) -> list[str]:
        """The lessons that a notebook answers, from the ids in its text and the names that it defines."""
        quoted = set(re.findall(r"""["']([a-z0-9-]+)(?=\\?["'])""", text))
        signs = {
            lesson: [(exercise.id in quoted) + (exercise.name in defined) for exercise in exercises]
            for lesson, exercises in self.known.items()
        }
        best = max(signs, key=lambda lesson: (sum(signs[lesson]), lesson in self.chosen))
        return [lesson for lesson, found in signs.items() if 2 in found or (lesson == best and any(found))]

    def named_in(self, file_name: str) -> list[str]:
        """The lesson that a file's name gives, in full or by its number."""
        words = f"_{re.sub(r'[^a-z0-9]+', '_', file_name.lower())}_"
        in_full = [lesson for lesson in self.known if lesson.lower() in file_name.lower()]
        numbered = filter(None, (re.match(r"\d\d[a-z]?_", lesson) for lesson in self.known))
        by_number = [number.string for number in numbered if f"_{number[0]}" in words]
        return [max(in_full, key=len)] if in_full else by_number * (len(by_number) == 1)

    def fingerprint(self) -> str:
        """Changes with anything on the grader's side that could change a grade."""
        digest = hashlib.sha256(sys.version.encode())
        for content in (*self.sources.values(), *(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))):
            digest.update(content)
        for name in ("torch", "triton", "sympy", "numpy"):
            digest.update(str([found.version for found in importlib.metadata.distributions(name=name)]).encode())
        return digest.hexdigest()


def load(lessons: Sequence[str] = (), own: Path | None = None) -> Assignment:
    """`lessons` are stems or numbers. The exercises in the file `own` replace the course's of the same lesson."""
    sources = {path.name: path.read_bytes() for path in sorted((PACKAGE / "course" / "exercises").glob("[!_]*.py"))}
    theirs = {}
    if own:
        sources[_OWN] = own.read_bytes()
        theirs = load_own(own)
    replaced = list(dict.fromkeys(exercise.lesson for exercise in theirs.values()))
    course = [one for one in catalog().values() if one.lesson not in replaced and one.id not in theirs]
    known: dict[str, list[Exercise]] = {}
    for exercise in (*course, *theirs.values()):
        known.setdefault(exercise.lesson, []).append(exercise)
    return Assignment(known, sorted({*replaced, *(_find(lesson, known) for lesson in lessons)}), sources)


def load_own(path: Path) -> dict[str, Exercise]:
    try:
        return load_exercises(path)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise GradingError(f"{path}{where}: {type(error).__name__}: {error}") from None


def _find(asked: str, known: dict[str, list[Exercise]]) -> str:
    stem = Path(asked).name.removesuffix(".ipynb")
    number = re.sub(r"^\d(?!\d)", r"0\g<0>", stem.lower())  # 4 is 04, and 4b is 04b
    for lesson in known:
        if stem == lesson or lesson.startswith(f"{number}_"):
            return lesson
    raise GradingError(f"No lesson with exercises is called {asked!r}. Choose from: {', '.join(known)}.")
