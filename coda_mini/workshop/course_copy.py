"""A learner's copy of the course: finding it, and bringing it up to date without losing work."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coda_mini.files import write_atomically
from coda_mini.paths import IS_INSTALLED, PACKAGE, SOURCE
from coda_mini.workshop import notebook_io, stubs
from coda_mini.workshop.folder_lock import sole_use_of
from coda_mini.workshop.open_notebooks import ServerSilent, is_open

_PARTS = ("lessons", "exercises", "solutions", "docs")

FIRST_LESSON = "lessons/00_start_here.ipynb"
DEFAULT_FOLDER = "coda-course"
# Says what each file of a copy held when it was copied, which is how an edit is told from an older version.
MANIFEST = ".coda-mini.json"
FORMAT = 1


class WorkspaceError(ValueError):
    """A copy of the course cannot be used as asked. The message says what to do."""


class _Digests(NamedTuple):
    """Two digests of a file. JupyterLab saves a notebook that has only been run, which changes the first alone."""

    whole: str
    text: str


def find() -> Path:
    """The copy that the working folder lies in; else the checkout that the package runs from; else the default."""
    here = Path.cwd()
    for folder in (here, *here.parents, here / DEFAULT_FOLDER):
        if (folder / MANIFEST).is_file():
            return folder
    return here / DEFAULT_FOLDER if IS_INSTALLED else SOURCE


def originals() -> dict[str, Path]:
    """Each file of a copy, by its name there."""
    files = {
        path.relative_to(SOURCE).as_posix(): path
        for part in _PARTS
        for path in (SOURCE / part).rglob("*")
        if path.is_file() and not any(name.startswith((".", "__")) for name in path.relative_to(SOURCE).parts)
    }
    # Lessons link to the library's source. With no __init__.py, the copy cannot be imported in its place.
    library = [PACKAGE / "epilogues.py", PACKAGE / "functional.py"]
    for part in ("compiler", "kernels", "runtime", "nn", "measure"):
        library += (PACKAGE / part).rglob("[!_]*.py")
    files |= {path.relative_to(PACKAGE.parent).as_posix(): path for path in library}
    return dict(sorted(files.items()))


def update(folder: Path) -> list[str]:
    """Copy what `folder` lacks, and renew what has not been edited. Returns the files that it left out of date.

    Those have been edited, or are open in a browser, where they may have been.
    """
    if folder.resolve() == SOURCE or (folder / "coda_mini" / "__init__.py").exists():
        return []  # a checkout is git's to update
    try:
        with sole_use_of(folder, *_PARTS, "coda_mini"):
            copied, files = _read_manifest(folder), originals()
            _write_manifest(folder, copied)  # so that `find` knows a copy that was cut short
            try:
                for name in copied.keys() - files.keys():
                    if not is_open(folder / name) and _digests_at(folder / name) == copied.pop(name):
                        (folder / name).unlink()
                return [name for name, path in files.items() if not _renew(folder, name, _fresh(name, path), copied)]
            finally:
                # After an interrupt too, or the next upgrade would take what this one renewed for edits.
                _write_manifest(folder, copied)
    except ServerSilent as error:
        raise WorkspaceError(str(error)) from None
    except OSError as error:
        raise WorkspaceError(
            f"The course could not be copied to {folder}: {error.strerror}. Your work is unchanged. "
            "Mend that and run this again, or name another folder."
        ) from None


def _renew(folder: Path, name: str, content: bytes, copied: dict[str, _Digests]) -> bool:
    """Bring one file up to date, and note that in `copied`. False if someone's work is in the way of a newer text."""
    path = folder / name
    old, present, new = copied.get(name), _digests_at(path), _digests(name, content)
    if present is None:
        write_atomically(path, content)
    elif present.text == new.text:
        has_newer_outputs = present == old and present != new
        if has_newer_outputs and is_open(path):
            return True  # `copied` stays as it is, so that a later run brings them
        if has_newer_outputs:
            write_atomically(path, content)
    elif old is not None and present.text == old.text:
        if is_open(path):
            return False
        write_atomically(path, content)
    else:  # it has been edited
        return old is not None and old.text == new.text
    copied[name] = new
    return True


def _fresh(name: str, original: Path) -> bytes:
    """The checkout that the package runs or was built from may have answers in its exercises/."""
    solutions = SOURCE / "solutions" / original.name
    if not name.startswith("exercises/") or not solutions.is_file():
        return original.read_bytes()
    with suppress(notebook_io.NotebookError):
        if stubs.is_untouched(notebook_io.read(original)):
            return original.read_bytes()
    return json.dumps(stubs.generate(solutions), indent=1).encode()


def _digests_at(path: Path) -> _Digests | None:
    return _digests(path.name, path.read_bytes()) if path.exists() else None


def _digests(name: str, content: bytes) -> _Digests:
    text = content
    if name.endswith(".ipynb"):
        with suppress(notebook_io.NotebookError):
            written = [
                [cell["source"], cell.get("attachments") or {}, cell["metadata"].get("slideshow") or {}]
                for cell in notebook_io.parse(content, name)["cells"]
            ]
            text = json.dumps(written, sort_keys=True).encode()
    return _Digests(*(hashlib.sha256(part).hexdigest()[:16] for part in (content, text)))


def _read_manifest(folder: Path) -> dict[str, _Digests]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] <= FORMAT:
            files = {name: _Digests(**digests) for name, digests in manifest["files"].items()}
            # A copy may come from someone else, and must not get a file outside it removed.
            return {name: files[name] for name in files if folder.resolve() in (folder / name).resolve().parents}
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return {}  # then every file that differs counts as work, and is kept
    raise WorkspaceError(f"{folder} was made by a later coda-mini. Upgrade this one, or name another folder.")


def _write_manifest(folder: Path, copied: dict[str, _Digests]) -> None:
    """Writes only a change, so that a copy that is up to date still opens on a full disk."""
    path, files = folder / MANIFEST, {name: digests._asdict() for name, digests in copied.items()}
    content = json.dumps({"format": FORMAT, "files": files}, indent=1, sort_keys=True).encode()
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)
