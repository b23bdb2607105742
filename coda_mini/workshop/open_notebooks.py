"""Telling whether a browser has a notebook open.

The latest text of an open notebook is in the browser, not in its file. A command that rewrote the file would leave two
versions, and whichever the learner then chose, something would be lost. So no command rewrites an open notebook.
"""

import json
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from jupyter_core.paths import jupyter_runtime_dir

ANSWER_SECONDS = 10


class ServerSilent(Exception):
    """A server that may have the notebook open does not say. The message says what to do."""


def is_open(path: Path) -> bool:
    """Whether one of this user's Jupyter servers has a browser connected to the kernel of the notebook at `path`."""
    return path.suffix == ".ipynb" and any(_has_open(server, path.resolve()) for server in _running_servers())


def _running_servers() -> Iterator[dict[str, Any]]:
    """Each server describes itself in a file, which `jupyter server list` reads too. A killed one leaves it behind."""
    for description in Path(jupyter_runtime_dir()).glob("jpserver-*.json"):
        try:
            server = json.loads(description.read_bytes())
        except (OSError, ValueError):
            continue  # it is starting or stopping
        if psutil.pid_exists(server["pid"]):
            yield server


def _has_open(server: dict[str, Any], path: Path) -> bool:
    root = Path(server["root_dir"]).resolve()
    if root not in path.parents:
        return False
    request = urllib.request.Request(
        f"{server['url']}api/sessions", headers={"Authorization": f"token {server['token']}"}
    )
    no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with no_proxy.open(request, timeout=ANSWER_SECONDS) as response:
            sessions = json.load(response)
    except TimeoutError:
        raise ServerSilent(
            f"The JupyterLab at {server['url']} does not answer, and may have {path.name} open. "
            "If you suspended it with Ctrl-Z, resume it with `fg`. Then run this again."
        ) from None
    except (OSError, ValueError):
        return False  # it has stopped, or it wants a password
    # A kernel outlives its notebook's tab, but then nothing is connected to it.
    return any((root / session["path"]).resolve() == path and session["kernel"]["connections"] for session in sessions)
