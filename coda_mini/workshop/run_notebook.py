"""Running a trusted notebook from top to bottom. Students' notebooks go through the grader instead."""

import os
import tempfile
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from coda_mini.workshop import notebook_io

CELL_SECONDS = 900
# A cell raised, the file is no notebook, the kernel died, or a cell ran out of time.
FAILURES = (CellExecutionError, notebook_io.NotebookError, RuntimeError, TimeoutError)
_STDERR = 2


def run_notebook(path: Path, folder: Path, **variables: str) -> notebook_io.Notebook:
    """Run it in `folder`, in a new kernel of this Python, as a learner with no progress. The file is not changed."""
    notebook = nbformat.from_dict(notebook_io.read(path))
    # With no folders to search, "python3" is this Python, whatever kernels the user has installed.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(
        notebook, manager, timeout=CELL_SECONDS, record_timing=False, extra_arguments=["--log-level=ERROR"]
    )
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | variables | {"CODA_MINI_PROGRESS": f"{empty}/progress.json"}
        # `client.execute` would catch Ctrl-C and report a dead kernel, and the caller would start its next notebook.
        with client.setup_kernel(cwd=str(folder), env=environment, stdout=_STDERR, cleanup_kc=True):
            try:
                for index, cell in enumerate(notebook.cells):
                    client.execute_cell(cell, index, execution_count=client.code_cells_executed + 1)
            except KeyboardInterrupt:
                client.shutdown_kernel = "immediate"  # a busy kernel that is asked to stop prints a traceback
                raise
    return notebook
