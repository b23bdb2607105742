"""Putting one exercise back as it was, in a notebook that a learner has worked in."""

import difflib
import re
import secrets
from datetime import datetime
from pathlib import Path

from coda_mini.files import write_atomically
from coda_mini.workshop import course_copy, notebook_io, stubs
from coda_mini.workshop.folder_lock import sole_use_of
from coda_mini.workshop.notebook_io import Cell, Notebook, NotebookError


def reset_exercise(exercise_id: str, folder: Path) -> tuple[Path, Path | None]:
    """Restore an exercise's stub and check in the course at `folder`. Returns its notebook, and the backup if any."""
    name, fresh, exercise = _look_up(exercise_id)
    if not (folder / "exercises").is_dir():
        raise course_copy.WorkspaceError(
            f"{folder} holds no exercises/. Run this inside your copy of the course, or name that with --course."
        )
    path = folder / "exercises" / name
    with sole_use_of(folder, "exercises", "backups"):
        if not path.exists():
            notebook_io.write(path, fresh)
            return path, None
        try:
            notebook = notebook_io.read(path)
        except NotebookError as error:
            raise NotebookError(
                f"{error} Or move it away and run this again, to get the whole notebook afresh."
            ) from None
        # Outside exercises/, where nbval would run it.
        backup = folder / "backups" / f"{path.stem}-{datetime.now():%Y%m%d-%H%M%S-%f}.ipynb"
        write_atomically(backup, path.read_bytes())
        _restore(notebook, exercise)
        notebook_io.write(path, notebook)
    return path, backup


def _look_up(exercise_id: str) -> tuple[str, Notebook, stubs.Exercise]:
    known = []
    for solutions in sorted((course_copy.SOURCE / "solutions").glob("[0-9][0-9]_*.ipynb")):
        fresh = stubs.generate(solutions)
        for exercise in stubs.exercises_in(fresh):
            if exercise.id == exercise_id:
                return solutions.name, fresh, exercise
            known.append(exercise.id)
    near = difflib.get_close_matches(exercise_id, known)
    advice = f"Did you mean {' or '.join(near)}?" if near else 'The id is in its check cell: coda.check("ID", ...).'
    raise course_copy.WorkspaceError(f"No exercise has the id {exercise_id!r}. {advice}")


def _restore(notebook: Notebook, exercise: stubs.Exercise) -> None:
    cells = notebook["cells"]
    answer, check = _find(cells, exercise)
    if check is None:
        check = len(cells) if answer is None else answer + 1
        cells.insert(check, {})
    if answer is None:
        answer, check = check, check + 1
        cells.insert(answer, {})
    for index, cell in ((answer, exercise.answer), (check, exercise.check)):
        others = [other.get("id") for position, other in enumerate(cells) if position != index]
        cells[index] = dict(cell)
        # Cell ids came with format 4.5, where each cell must have its own.
        if notebook.get("nbformat_minor") not in range(5, 100):
            cells[index].pop("id", None)
        elif "id" not in cell or cell["id"] in others:
            cells[index]["id"] = secrets.token_hex(4)


def _find(cells: list[Cell], exercise: stubs.Exercise) -> tuple[int | None, int | None]:
    """Where the answer and the check now are. Some editors drop ids and tags, and learners move and delete cells."""
    checks = [index for index, cell in enumerate(cells) if stubs.checked_id(cell) == exercise.id]
    defines = re.compile(rf"^(def {exercise.name}\(|{exercise.name}\s*[:=])", re.MULTILINE)
    answers = [index for index, cell in enumerate(cells) if "id" in cell and cell["id"] == exercise.answer.get("id")]
    answers = answers or [
        index for index, cell in enumerate(cells) if cell["cell_type"] == "code" and defines.search(cell["source"])
    ]
    check = next((index for index in reversed(checks) if index not in answers), None)
    # Of several definitions, the check sees the last one above it.
    above = [index for index in answers if check is None or index < check]
    return max(above or answers, default=None), check
