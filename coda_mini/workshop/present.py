"""A lesson as slides: finding it, setting JupyterLab up to show it, and its speaker notes."""

import json
import textwrap
from pathlib import Path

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
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},  # what is typed on stage stays out of the lesson
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none", "scrollPastEnd": False},
    "@deathbeds/jupyterlab-deck/plugin": {"active": False},
}


def find(name: str) -> str:
    """The path within the course of the deck that `name` means: 7, 07, a lesson's file name, or "talk"."""
    wanted = Path(name.strip()).name.removesuffix(".ipynb").lower()
    stems = {TALK: TALK} | {key: lesson.stem for lesson in LESSONS for key in (lesson.number, lesson.stem)}
    if wanted and wanted.zfill(2) in stems:
        return f"lessons/{stems[wanted.zfill(2)]}.ipynb"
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


def speaker_notes(path: Path) -> str:
    """A deck's notes as text to print: each section's slide, its minutes from the start, and what to ask."""
    lines, slide, minute = [], 0, 0
    for cell in notebook_io.read(path)["cells"]:
        slideshow = cell["metadata"].get("slideshow", {})
        slide += slideshow.get("slide_type") in ("slide", "subslide")
        if notes := slideshow.get("notes"):
            title = cell["source"].partition("\n")[0].lstrip("# ")
            lines.append(f"\nSlide {slide}, minutes {minute} to {minute + notes['minutes']}: {title}")
            said = (f"{label}: {notes[key]}" for key, label in NOTE_LABELS.items() if key in notes)
            lines += (textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ") for text in said)
            minute += notes["minutes"]
    return "\n".join(lines).lstrip() or f"{path} has no speaker notes."
