"""A file or folder that was handed in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

MOST_COPIES = 3  # more notebooks than this for one lesson, with no other student beside them, may be a class


@dataclass(frozen=True, eq=False)
class Submission:
    """A file, cut down to its code so that a class of any size fits in memory."""

    root: Path  # the folder or zip that was given, or the folder of a notebook that was given
    parts: tuple[str, ...]  # its path below `root`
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

    @property
    def path(self) -> str:
        return str(self.root / self.name)


def lessons_of(files: Iterable[Submission]) -> set[str]:
    """The lessons that the notebooks among `files` answer."""
    return {lesson for file in files if file.is_notebook for lesson in file.lessons}


def repeated_lessons(groups: Iterable[Iterable[Submission]]) -> set[str]:
    """The lessons for which more than one of these groups has a notebook."""
    counts = Counter(lesson for files in groups for lesson in lessons_of(files))
    return {lesson for lesson, count in counts.items() if count > 1}


def some(names: Iterable[str], most: int = 4) -> str:
    """A list that stays short enough for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
