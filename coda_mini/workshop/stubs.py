"""Making a notebook of exercises from its notebook of solutions.

In a cell tagged `answer`, the lines from `### BEGIN SOLUTION` to `### END SOLUTION` become one blank to fill in. A
comment `### STUB: code` becomes `code`, and a block that holds such comments becomes those lines in place of the
blank. The next cell, tagged `check`, calls `coda.check`. Cells tagged `solution` are left out.
"""

import copy
import difflib
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from coda_mini.course.blanks import has_blank
from coda_mini.paths import SOURCE
from coda_mini.workshop import notebook_io
from coda_mini.workshop.notebook_io import FORMAT, Cell, Notebook, NotebookError

BEGIN, END = "### BEGIN SOLUTION", "### END SOLUTION"
BLANK = "...  # YOUR CODE HERE"

_STARTING_AGAIN = """\
**To start an exercise again,** run `coda.stub("{id}")` in a new cell, with the id from that exercise's check.
You get a fresh stub, and keep what you wrote. If you have deleted a question or a check, save and close this notebook,
then run `coda-mini reset {id}` in a terminal."""

_TAGS = ("answer", "check", "solution")
_STUB_LINE = re.compile(r"^(\s*)### STUB: ?(.*)$")
_CHECK_CALL = re.compile(r"""^[^#\n]*\bcheck\(\s*["']([^"']+)["']\s*(?:,\s*(\w+))?""", re.MULTILINE)


@dataclass(frozen=True)
class Exercise:
    id: str
    name: str | None  # what the answer cell defines and the check is given
    answer: Cell
    check: Cell


def stub(source: str) -> str:
    """The text of an answer cell as a learner first sees it."""
    lines: list[str] = []
    block_start = None  # where in `lines` the open solution block began
    for line in source.split("\n"):
        marker = line.strip()
        if marker == BEGIN and block_start is None:
            block_start = len(lines)
        elif marker == END and block_start is not None:
            if len(lines) == block_start:
                lines.append(line[: line.index(END)] + BLANK)
            block_start = None
        elif marker in (BEGIN, END):
            raise NotebookError(f"`{marker}` is out of turn. Close each `{BEGIN}` with one `{END}`.")
        elif starter := _STUB_LINE.match(line):
            lines.append((starter[1] + starter[2]).rstrip())
        elif block_start is None:
            lines.append(line)
    if block_start is not None:
        raise NotebookError(f"`{BEGIN}` is never closed. Add `{END}`.")
    return "\n".join(lines)


def checked_id(cell: Cell) -> str | None:
    """The exercise that a cell checks, read from its code, because tags do not survive every editor."""
    call = _CHECK_CALL.search(cell["source"]) if cell["cell_type"] == "code" else None
    return call[1] if call else None


def exercises_in(notebook: Notebook) -> list[Exercise]:
    """Each answer cell of a solutions notebook, or of a newly generated one, with its check."""
    cells, found = notebook["cells"], []
    for index, cell in enumerate(cells):
        if "answer" not in notebook_io.tags(cell):
            continue
        checks = [after for after in cells[index + 1 : index + 2] if "check" in notebook_io.tags(after)]
        call = _CHECK_CALL.search(checks[0]["source"]) if checks else None
        if call is None:
            raise NotebookError(
                f'Cell {index + 1} is an answer, so the next must be tagged `check` and call coda.check("id", name).'
            )
        found.append(Exercise(call[1], call[2], cell, checks[0]))
    return found


def generate(solutions: Path) -> Notebook:
    """The untouched exercises for the notebook at `solutions`."""
    notebook = notebook_io.read(solutions)
    try:
        _refuse_misspelt_tags(notebook)
        exercises = exercises_in(notebook)
        numbered = enumerate(notebook["cells"], start=1)
        cells = [_for_learner(cell, number) for number, cell in numbered if "solution" not in notebook_io.tags(cell)]
    except NotebookError as error:
        raise NotebookError(f"{solutions}: {error}") from None
    # Only the course's own exercises can be looked up by their id, so an instructor's notebook gets no such advice.
    is_the_courses = solutions.resolve().parent == SOURCE / "solutions"
    if is_the_courses and exercises and cells[0]["cell_type"] == "markdown":
        cells[0]["source"] += "\n\n" + _STARTING_AGAIN.format(id=exercises[0].id)
    return stamped({**notebook, "cells": cells})


def _refuse_misspelt_tags(notebook: Notebook) -> None:
    """A tag that is nearly `solution` or `answer` would do nothing, and the solution would be handed out."""
    for number, cell in enumerate(notebook["cells"], start=1):
        tags = cell["metadata"].get("tags") or []
        if not isinstance(tags, list):
            raise NotebookError(f'The tags of cell {number} are {tags!r}. They must be a list, as in ["solution"].')
        for tag in map(str, tags):
            meant = difflib.get_close_matches(tag.strip().lower(), _TAGS, n=1, cutoff=0.8)
            meant += re.findall(r"(?<![a-z])(solution|answer)", tag.lower())
            if meant and meant[0] not in tags:
                raise NotebookError(
                    f"Cell {number} is tagged `{tag}`, which does nothing. Tag it exactly `{meant[0]}`."
                )


def stamped(notebook: Notebook) -> Notebook:
    """The notebook, marked as untouched for as long as it keeps its present text."""
    stamp = {"format": FORMAT, "generated": _fingerprint(notebook["cells"])}
    return {**notebook, "metadata": {**notebook["metadata"], "coda_mini": stamp}}


def _for_learner(cell: Cell, number: int) -> Cell:
    cell = copy.deepcopy(cell)
    if cell["cell_type"] == "code":
        cell.update(outputs=[], execution_count=None)
    if "answer" in notebook_io.tags(cell):
        cell["source"] = stub(cell["source"])
        if not has_blank(cell["source"]):
            raise NotebookError(
                f"The stub of cell {number} must be valid Python with a `...` to fill in, "
                f"or its check cannot tell that it is unattempted. It is:\n{cell['source']}"
            )
    elif cell["cell_type"] == "code" and BEGIN in cell["source"]:
        raise NotebookError(f"Cell {number} would give away a solution. Tag it `answer` or `solution`.")
    return cell


def _fingerprint(cells: list[Cell]) -> str:
    """Covers the text alone: opening, running and saving a notebook is no edit."""
    return hashlib.sha256(json.dumps([cell["source"] for cell in cells]).encode()).hexdigest()[:16]


def is_untouched(notebook: Notebook) -> bool:
    """Whether a notebook of exercises still has the text it was generated with."""
    return notebook["metadata"].get("coda_mini") == {"format": FORMAT, "generated": _fingerprint(notebook["cells"])}


def regenerate(solutions: Path, exercises: Path) -> bool:
    """Write the exercises for `solutions`, unless the file there may hold someone's work. Says whether it wrote."""
    fresh = generate(solutions)
    if exercises.exists():
        try:
            if not is_untouched(notebook_io.read(exercises)):
                return False
        except NotebookError:
            return False
    notebook_io.write(exercises, fresh)
    return True
