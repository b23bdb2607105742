"""A lesson as slides: finding it, setting JupyterLab up to show it, and its speaker notes."""

import json
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import platformdirs

from coda_mini.course.lessons import LESSONS
from coda_mini.files import write_atomically
from coda_mini.workshop import notebook_io
from coda_mini.workshop.course_copy import WorkspaceError

TALK = "talk"
EXTENSIONS = Path(__file__).parent / "deck"
NOTE_LABELS = {"ask": "Ask", "answer": "Answer", "misconception": "Usual misconception"}

_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},  # autosave.js saves edits, and only edits
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none", "scrollPastEnd": False},
    "@deathbeds/jupyterlab-deck/plugin": {"active": False},
}


def find(name: str) -> str:
    """The path within the course of the deck that `name` means: 7, 07, 4b, a lesson's file name, or "talk"."""
    wanted = Path(name.strip()).name.removesuffix(".ipynb").lower()
    wanted = re.sub(r"^(\d[a-z]?)$", r"0\1", wanted)
    for stem in (TALK, *(lesson.stem for lesson in LESSONS)):
        if wanted in (stem, stem.partition("_")[0]):
            return f"lessons/{stem}.ipynb"
    raise WorkspaceError(f"There is no lesson {name!r}. Give a number from 00 to {LESSONS[-1].number}, or {TALK}.")


def view(run: bool) -> str:
    """How a deck's address starts. It tells the extension whether to run: a query would spoil Jupyter's `?token=`."""
    return "doc" if run else "doc/workspaces/stored"


def prepare_jupyter() -> list[str]:
    """Write JupyterLab's settings for presenting, and return the options that use them.

    They are apart from the user's own because the deck stores that it is on: `coda-mini lab` would open as slides.
    """
    home = platformdirs.user_cache_path("coda-mini") / "slides"
    for plugin, values in _SETTINGS.items():
        write_atomically(home / f"settings/{plugin}.jupyterlab-settings", json.dumps(values))
    return [
        f"--LabApp.user_settings_dir={home / 'settings'}",
        f"--LabApp.workspaces_dir={home / 'workspaces'}",
        f"--LabApp.extra_labextensions_path={EXTENSIONS}",
        "--LabApp.extension_manager=readonly",  # the usual one asks PyPI for its list
    ]


@dataclass(frozen=True)
class Notes:
    """A section's speaker notes."""

    minutes: float  # 0 if none are given
    parts: dict[str, str]  # each text, by its label

    @classmethod
    def of(cls, cell: notebook_io.Cell) -> Self | None:
        """Notes are typed by hand, so any part may be missing, and the whole may be plain text."""
        written = slideshow_of(cell).get("notes")
        if not written:
            return None
        given = dict(written) if isinstance(written, dict) else {"note": written}
        try:
            minutes = float(given.pop("minutes", 0))
        except (TypeError, ValueError):
            minutes = 0
        parts = {}
        for key in {**NOTE_LABELS, **given}:
            if text := given.get(key):
                lines = text if isinstance(text, list) else [text]
                parts[NOTE_LABELS.get(key, key.capitalize())] = " ".join(map(str, lines))
        return cls(minutes, parts)


def slideshow_of(cell: notebook_io.Cell) -> dict[str, Any]:
    found = cell["metadata"].get("slideshow")
    return found if isinstance(found, dict) else {}


def speaker_notes(path: Path) -> str:
    """A deck's notes as text to print: each section's slide, its minutes from the start, and what to ask."""
    lines, slide, minute, title = [], 0, 0.0, ""
    for cell in notebook_io.read(path)["cells"]:
        slide_type = slideshow_of(cell).get("slide_type")
        is_first_shown = slide == 0 and slide_type not in ("skip", "notes")
        slide += is_first_shown or slide_type in ("slide", "subslide")
        if cell["cell_type"] == "markdown" and (heading := re.match("#+ (.*)", cell["source"])):
            title = heading[1]
        if notes := Notes.of(cell):
            span = f", minutes {minute:g} to {minute + notes.minutes:g}" if notes.minutes else ""
            lines.append(f"\nSlide {slide}{span}: {title}")
            said = (f"{label}: {text}" for label, text in notes.parts.items())
            lines += (textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ") for text in said)
            minute += notes.minutes
    return "\n".join(lines).lstrip() or f"{path} has no speaker notes."
