"""Run a workshop's notebooks beforehand, so that its kernels are compiled and its models downloaded."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from coda_mini.workshop import course_copy, notebook_io
from coda_mini.workshop.doctor import Finding

# How the names of each plan's notebooks start. docs/instructor/workshops.md has the timetables.
PLANS = {
    "90-minute": ("talk", "00", "02", "06"),
    "half-day": ("talk", "00", "02", "04", "05", "06", "07"),
    "one-day": ("talk", "00", "02", "03", "04", "05", "06", "07", "08", "09", "11"),
    "all": ("",),
}
CELL_SECONDS = 900


def notebooks_of(plan: str) -> list[Path]:
    """Its lessons, and their solutions, which launch the library kernels that the exercises will."""
    if plan not in PLANS:
        raise course_copy.WorkspaceError(f"There is no plan {plan!r}. The plans are {', '.join(PLANS)}.")
    return [
        path
        for name, path in course_copy.originals().items()
        if name.startswith(("lessons/", "solutions/")) and name.endswith(".ipynb") and path.name.startswith(PLANS[plan])
    ]


def warm(paths: list[Path]) -> Iterator[Finding]:
    """Run each notebook in a kernel of its own. Neither the file nor the user's progress is changed."""
    for path in paths:
        with tempfile.TemporaryDirectory() as scratch:
            yield _run(path, scratch)


def execute(path: Path, folder: Path) -> notebook_io.Notebook:
    """Run a notebook from `folder` in a new kernel of this Python, as a learner with no progress yet."""
    notebook = nbformat.from_dict(notebook_io.read(path))
    # With no folders to search, "python3" is this Python, whatever kernels the user has installed.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(
        notebook, manager, timeout=CELL_SECONDS, record_timing=False, extra_arguments=["--log-level=ERROR"]
    )
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"CODA_MINI_PROGRESS": f"{empty}/progress.json"}
        return client.execute(cwd=str(folder), env=environment, cleanup_kc=True)


def _run(path: Path, scratch: str) -> Finding:
    subject, start = f"{path.parent.name.removesuffix('s')} {path.stem.partition('_')[0]}", time.monotonic()
    try:
        notebook = execute(path, Path(scratch))
    except CellExecutionError as error:
        if error.ename == "TritonMissing":
            return Finding("limited", subject, "needs Triton, so it cannot run here.")
        text = f"{path.name} stopped with {error.ename}: {error.evalue:.300}"
        return Finding("broken", subject, text, "run it in `coda-mini lab` to see the cell")
    except (notebook_io.NotebookError, RuntimeError, TimeoutError) as error:  # a dead kernel is a RuntimeError
        return Finding("broken", subject, f"{path.name} did not finish: {error!s:.300}")
    if any("could not be downloaded" in str(cell.get("outputs")) for cell in notebook["cells"]):
        text = "ran on a small random model, because the real one could not be downloaded."
        return Finding("limited", subject, text, "connect to the internet, and run this again")
    return Finding("ok", subject, f"ran in {time.monotonic() - start:.0f} s")
