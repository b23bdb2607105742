"""Reading and writing notebooks, as people really save them.

A notebook here is the file's own JSON, with each cell's source joined into one string. Reading needs only the
standard library: nbformat takes seconds to import, and rejects files that Jupyter itself would open.
"""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from coda_mini.files import write_atomically

Notebook = dict[str, Any]
Cell = dict[str, Any]

FORMAT = 1  # of the stamp that an exercises' notebook has in its metadata, under `coda_mini`
MAX_BYTES, MAX_CELLS = 50_000_000, 5000
_LOOKALIKES: dict[bytes | tuple[bytes, ...], str] = {
    b"%PDF": "a PDF",
    b"PK": "a zip or an office document",
    b"<": "a web page",
    b"{\\rtf": "rich text",
    (b"\x1f\x8b", b"Rar!", b"7z\xbc\xaf"): "an archive of a kind other than zip",
    b"version https://git-lfs": "a Git LFS pointer",
}


class NotebookError(ValueError):
    """A notebook cannot be read or used. The message names the file and what to do."""


def read(path: Path) -> Notebook:
    """Read a notebook, whatever its byte-order mark and line ends. Every cell has `source` and `metadata`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise NotebookError(f"{path} cannot be read: {error.strerror}.") from None
    return parse(content, str(path))


def parse(content: bytes, name: str) -> Notebook:
    """As `read`, for the content of a file. Errors call it `name`."""
    if len(content) > MAX_BYTES:
        raise NotebookError(f"{name} is over {MAX_BYTES // 10**6} MB. Clear its outputs and save it again.")
    if not content.strip():
        raise NotebookError(f"{name} is empty. Save it again from Jupyter.")
    beginning = content[:1000].removeprefix(codecs.BOM_UTF8).lstrip()
    for start, kind in _LOOKALIKES.items():
        if beginning.startswith(start):
            raise NotebookError(f"{name} is {kind}, not a notebook. Save it again from Jupyter, as .ipynb.")
    try:
        notebook = _decode(content)
    except (ValueError, RecursionError) as error:
        if b"\n<<<<<<< " in content:
            raise NotebookError(f"{name} holds an unfinished Git merge. Resolve the conflict at `<<<<<<<`.") from None
        raise NotebookError(
            f"{name} is cut short or is not a notebook ({error}). Save it again from Jupyter, as .ipynb."
        ) from None
    match notebook:
        case {"nbformat": int(version)} if version > 4:
            raise NotebookError(f"{name} is in notebook format {version}. Upgrade coda-mini, or save it in format 4.")
        case {"metadata": {"coda_mini": {"format": int(version)}}} if version > FORMAT:
            raise NotebookError(f"{name} was made by a later coda-mini. Upgrade this one.")
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise NotebookError(f"{name} has no list of cells. Save it again from Jupyter, in notebook format 4.")
    if len(notebook["cells"]) > MAX_CELLS:
        raise NotebookError(f"{name} has over {MAX_CELLS:,} cells. Delete some.")
    _ensure_metadata(notebook)
    for number, cell in enumerate(notebook["cells"], start=1):
        lines = cell.get("source", "") if isinstance(cell, dict) and "cell_type" in cell else None
        lines = [lines] if isinstance(lines, str) else lines
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise NotebookError(f"{name}: cell {number} has no type or no text. Save it again from Jupyter.")
        cell["source"] = re.sub(r"\r\n?", "\n", "".join(lines))
        _ensure_metadata(cell)
    return notebook


def _decode(content: bytes) -> Any:
    try:
        return json.loads(content)  # given bytes, json detects UTF-8 or UTF-16 and skips the mark
    except UnicodeDecodeError:
        if json.detect_encoding(content) != "utf-8":
            raise
        return json.loads(content.decode("cp1252"))  # what an editor on Windows calls ANSI


def _ensure_metadata(part: dict[str, Any]) -> None:
    if not isinstance(part.get("metadata"), dict):
        part["metadata"] = {}


def write(path: Path, notebook: Notebook) -> None:
    """Write a notebook atomically, laid out as Jupyter does so that saving it there changes little."""
    cells = [{**cell, "source": cell["source"].splitlines(keepends=True)} for cell in notebook["cells"]]
    text = json.dumps({**notebook, "cells": cells}, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
    # Half a surrogate pair, from a truncated output, is valid as a JSON escape but not as UTF-8.
    write_atomically(path, text.encode(errors="backslashreplace"))


def tags(cell: Cell) -> list[str]:
    found = cell["metadata"].get("tags")
    return found if isinstance(found, list) else []
