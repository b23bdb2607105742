"""Whose work a file is, from the names that people and learning platforms give to files and folders."""

import re
from collections.abc import Iterable

_PLATFORMS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<name>.+)_(?P<id>\d+)_assignsubmission_",  # Moodle
        r"(?P<name>[^\W_][^_ ]*)_(?:LATE_|late_)?(?P<id>\d{3,})_\d{4,}_",  # Canvas
        r".+?_(?P<name>(?P<id>[^_]+))_attempt_\d{4}(?:-\d\d){5}",  # Blackboard
        r"(?P<id>\d+)-\d+ - (?P<name>.+?) ?- ",  # Brightspace
    )
]
_ENDING = re.compile(r"(?i)(\.(ipynb|txt|json|zip|pdf|html|py))+$")
# What browsers, Jupyter, Colab, Windows and macOS add to the name of a second copy.
_COPY = re.compile(r"(?i)(?: ?\((\d{1,4})\)|(?: - |[-_ ])copy ?\(?(\d{0,4})\)?)$|^copy of ()")
_FILLER = r"coda-course|lesson|exercises?|solutions?|submissions?|untitled\d*"


def on_platform(name: str) -> tuple[str, str] | None:
    """The student and their number, if a learning platform made this name."""
    match = next(filter(None, (platform.match(name) for platform in _PLATFORMS)), None)
    return (match["name"].strip(), match["id"]) if match else None


def copy_number(file_name: str) -> int:
    """0 for an original, and n for its nth copy."""
    match = _COPY.search(_ENDING.sub("", file_name))
    return int("".join(filter(None, match.groups())) or 1) if match else 0


def in_file_name(file_name: str, lessons: Iterable[str]) -> str:
    """What is left of a file's name without its ending, its copy number and any mention of these lessons."""
    name = _ENDING.sub("", file_name)
    while (shorter := _COPY.sub("", name)) != name:
        name = shorter
    for lesson in lessons:
        number, title = (lesson[:2], lesson[3:]) if re.match(r"\d\d_", lesson) else ("", lesson)
        words = r"[-_ ]".join(map(re.escape, re.split(r"[-_ ]", title)))
        numbered = rf"(?:lesson|exercises?|ex|lab|hw)[-_ ]?0?{int(number)}|{number}" if number else words
        # The number goes once, and with the title if it is there, so that `student_04_04_title` keeps its own.
        name, found = _without(rf"(?:(?:{numbered})[-_ .]+)?{words}", name)
        if not found:
            name, _ = _without(numbered, name)
    return re.sub(r"([-_ ])[-_ ]+", r"\1", _without(_FILLER, name)[0]).strip("-_ .")


def _without(pattern: str, name: str) -> tuple[str, int]:
    return re.subn(rf"(?i)(?<![^\W_])(?:{pattern})(?![^\W_])", "", name, count=1)
