"""Build notebooks for committing: python -m tools.build --help"""

import hashlib
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import jupytext
import typer
from nbclient.exceptions import CellExecutionError

from coda_mini.workshop import notebook_io, stubs
from coda_mini.workshop.notebook_io import Cell, Notebook, NotebookError
from coda_mini.workshop.run_notebook import run_notebook
from tools import outputs

SLIDE_TYPES = {"slide", "subslide", "fragment", "skip", "notes", "-"}
TAGS = {"answer", "check", "solution", "raises-exception"}
METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def from_script(script: Path) -> Notebook:
    """Read a jupytext percent file. The words of a cell's title are its slide type and tags: `# %% skip [markdown]`."""
    notebook = jupytext.reads(script.read_text(encoding="utf-8-sig"), fmt="py:percent")
    for cell in notebook["cells"]:
        metadata = cell["metadata"]
        for word in metadata.get("title", "").split():
            if word in SLIDE_TYPES:
                metadata.setdefault("slideshow", {})["slide_type"] = word
            elif word in TAGS:
                metadata.setdefault("tags", []).append(word)
            else:
                raise NotebookError(f"{script}: `{word}` after `# %%` is none of {sorted(SLIDE_TYPES | TAGS)}.")
    return notebook


def normalise(notebook: Notebook) -> Notebook:
    """Keep only the metadata that the course uses, and name each cell by its text so that rebuilding changes no id."""
    seen: Counter[str] = Counter()
    cells: list[Cell] = []
    for cell in notebook["cells"]:
        seen[cell["source"]] += 1
        name = hashlib.sha256(f"{seen[cell['source']]} {cell['source']}".encode()).hexdigest()[:8]
        metadata = {key: value for key, value in cell["metadata"].items() if key in ("slideshow", "tags", "jupyter")}
        if metadata.get("slideshow") == {"slide_type": "-"}:
            del metadata["slideshow"]  # it means the same as no type, but jupyterlab-deck shows a blank for it
        cells.append({**cell, "id": name, "metadata": metadata})
    return {"cells": cells, "metadata": METADATA, "nbformat": 4, "nbformat_minor": 5}


def execute(path: Path) -> Notebook:
    """Run a notebook in a new kernel, in its own folder, and return it with cleaned outputs."""
    notebook = run_notebook(path, path.parent)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell["outputs"] = outputs.clean(cell["outputs"])
    return notebook


def ruff(*arguments: str | Path) -> bool:
    return subprocess.run([sys.executable, "-m", "ruff", *arguments, "--quiet"]).returncode == 0


def build(path: Path, script: Path | None, run: bool) -> bool:
    """Build one notebook, and say whether it and its exercises came out clean."""
    notebook_io.write(path, normalise(from_script(script) if script else notebook_io.read(path)))
    clean = ruff("format", path)
    started = time.monotonic()
    notebook_io.write(path, normalise(execute(path) if run else notebook_io.read(path)))
    print(f"{path}: {path.stat().st_size // 1000} kB" + (f", ran in {time.monotonic() - started:.0f} s" if run else ""))
    clean &= ruff("check", path)
    if path.resolve().parent.name == "solutions":
        exercises = path.resolve().parent.parent / "exercises" / path.name
        if not stubs.regenerate(path, exercises):
            raise NotebookError(f"{exercises} has been edited, so it was kept. Move it away to generate it afresh.")
        print(f"exercises/{path.name}: generated")
        clean &= ruff("check", exercises)
    return clean


@app.command()
def main(
    paths: Annotated[list[Path], typer.Argument(help="Notebooks in lessons/ or solutions/.")],
    script: Annotated[
        Path | None, typer.Option("--from", exists=True, dir_okay=False, help="Take the cells from this percent file.")
    ] = None,
    run: Annotated[bool, typer.Option(help="Run the notebook and keep its outputs.")] = True,
) -> None:
    """Format, run and lint each notebook in place. For one in solutions/, also generate its exercises."""
    if any(path.suffix != ".ipynb" or path.resolve().parent.name == "exercises" for path in paths):
        raise typer.BadParameter("Give .ipynb files from lessons/ or solutions/; exercises/ is generated.")
    if script and len(paths) > 1:
        raise typer.BadParameter("--from makes one notebook. Give one path.")
    try:
        clean = [build(path, script, run) for path in paths]
    except (NotebookError, CellExecutionError) as error:
        sys.exit(str(error))
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    app()
