"""Starting JupyterLab on a copy of the course."""

import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from coda_mini.line_wrapping import SOFT_WRAP

# What the course adds to any JupyterLab that it starts: `lab`'s, `present`'s, and each learner's on a hub.
OPTIONS = (
    "--FileContentsManager.pre_save_hook=coda_mini.course.figures.widget_snapshot.keep_pictures",
    f"--LabApp.extra_labextensions_path={Path(__file__).parent / 'lab_extension'}",
    "--LabApp.cache_files=False",  # or after an upgrade the browser would go on running our old scripts
)
VARIABLES = {SOFT_WRAP: "1"}


def launch(
    folder: Path, page: str, *, port: int | None, browser: bool, view: str = "lab", extra: Sequence[str] = ()
) -> NoReturn:
    """Become a JupyterLab that serves `folder` on loopback, behind its token, and opens on `page`.

    `view` is "lab" for the whole workbench, or "doc" for that page alone. `extra` holds more options for JupyterLab.
    """
    options = [f"--ServerApp.root_dir={folder.resolve()}", "--ip=127.0.0.1", *OPTIONS, *extra]
    options.append(f"--LabApp.default_url=/{view}/tree/{page}")
    if port is not None:
        options.append(f"--port={port}")
    if not browser:
        options.append("--no-browser")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")  # a container has no other user
    # `make lab` activates no environment, yet `coda-mini` and `pytest` must work in JupyterLab's terminal, and its
    # Python kernel must be this one.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    environment = os.environ | VARIABLES | {"PATH": path, "JUPYTER_PREFER_ENV_PATH": "1"}
    # -P keeps a learner's own random.py, in the working folder, from taking the place of Python's.
    os.execve(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", *options], environment)
