"""Starting an exercise again: `coda.stub` inside its notebook, and `coda-mini reset` on the notebook's file."""

import difflib
import re
from datetime import datetime
from pathlib import Path

from coda_mini.files import write_atomically
from coda_mini.line_wrapping import wrapped
from coda_mini.workshop import course_copy, notebook_io, stubs
from coda_mini.workshop.folder_lock import sole_use_of
from coda_mini.workshop.notebook_io import Notebook, NotebookError
from coda_mini.workshop.open_notebooks import is_open
from coda_mini.workshop.restore_cells import restore

_ONLY_A_CALL_OF_STUB = re.compile(r"""\s*(\w+\.)?stub\(["'][^"'\n]*["']\)\s*""")
_STUB_GIVEN = """\
Here is a fresh stub of `{id}`. The check takes whichever `{name}` you ran last.

<details><summary>If your editor shows no stub, copy it from here</summary>

```python
{source}
```

</details>"""


class UnknownExercise(course_copy.WorkspaceError):
    """The id is none of the course's. The message offers some that are."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return wrapped(str(self)).splitlines()


def stub(exercise: str) -> None:
    """Puts a fresh stub of one of the course's exercises in the notebook, and changes nothing that you wrote.

    `exercise` is the id in its check: `coda.check("id", ...)`. A cell that holds only this call becomes the stub. Any
    other gets the stub in a new cell below it. Outside a notebook, the stub is printed.
    """
    from IPython import get_ipython
    from IPython.display import Markdown, display

    _, _, found = _look_up(str(exercise))
    shell = get_ipython()
    if not hasattr(shell, "kernel"):
        print(found.answer["source"])
        return
    # The front end makes the edit, as for `%load`. No file is written, so it does not matter what has been saved.
    running_cell = shell.get_parent()["content"]["code"]
    shell.set_next_input(found.answer["source"], replace=bool(_ONLY_A_CALL_OF_STUB.fullmatch(running_cell)))
    display(Markdown(_STUB_GIVEN.format(id=found.id, name=found.name, source=found.answer["source"])))


def reset_exercise(exercise_id: str, folder: Path) -> tuple[Path, Path | None]:
    """Restore an exercise in the course at `folder`. Returns its notebook, and the backup if any."""
    name, fresh, exercise = _look_up(exercise_id)
    if not (folder / "exercises").is_dir():
        raise course_copy.WorkspaceError(
            f"{folder} holds no exercises/. Run this inside your copy of the course, or name that with --course."
        )
    path = folder / "exercises" / name
    with sole_use_of(folder, "exercises", "backups"):
        if is_open(path):
            raise course_copy.WorkspaceError(
                f"Nothing was reset: exercises/{name} is open in JupyterLab, where it may have unsaved work.\n"
                f'For a fresh stub, run this in a new cell there:  coda.stub("{exercise_id}")\n'
                "Or save the notebook, close its tab, and run this command again."
            )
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
        restore(notebook, fresh, exercise)
        notebook_io.write(path, notebook)
    return path, backup


def _look_up(wanted: str) -> tuple[str, Notebook, stubs.Exercise]:
    """The name of the exercise's notebook, that notebook untouched, and the exercise in it."""
    ids_by_notebook: dict[str, list[str]] = {}
    for solutions in sorted((course_copy.SOURCE / "solutions").glob("[0-9][0-9]*_*.ipynb")):
        fresh = stubs.generate(solutions)
        exercises = {exercise.id: exercise for exercise in stubs.exercises_in(fresh)}
        if wanted in exercises:
            return solutions.name, fresh, exercises[wanted]
        ids_by_notebook[solutions.stem] = list(exercises)
    raise UnknownExercise(_advice(wanted, ids_by_notebook))


def _advice(wanted: str, ids_by_notebook: dict[str, list[str]]) -> str:
    """What to say of a word that is no id. It may name a lesson: 2, 02, 04b, or a notebook's file."""
    lesson = re.sub(r"^(\d[a-z]?)$", r"0\1", Path(wanted.strip()).stem.lower())
    for stem, ids in ids_by_notebook.items():
        if lesson in (stem, stem.partition("_")[0]):
            listed = "".join(f"\n  {number}. {id}" for number, id in enumerate(ids, start=1))
            return f"Name one exercise by its id. Those of {stem} are:{listed}"
    near = difflib.get_close_matches(wanted, [id for ids in ids_by_notebook.values() for id in ids])
    if near:
        return f"No exercise has the id {wanted!r}. Did you mean {' or '.join(near)}?"
    return (
        f'No exercise has the id {wanted!r}. The id is in its check: coda.check("ID", ...). '
        "Give a lesson's number, such as 02, to list its ids."
    )
