"""The far end of the runner: `python -m` this module, with MODULE MEMORY FILES, answers requests in JSON lines.

Each request names a function of MODULE and gives its keyword arguments.
"""

import ctypes
import importlib
import json
import os
import queue
import resource
import sys
import threading
from contextlib import suppress
from typing import TextIO

import psutil

from coda_mini.judge.sandbox.limits import Stopped

_PR_SET_CHILD_SUBREAPER = 36


def serve(module: str, memory: int, files: int) -> None:
    # The runner measures the memory in use. This cap on what is merely reserved stops what grows between two looks.
    for limit, most in ((resource.RLIMIT_DATA, 2 * memory), (resource.RLIMIT_FSIZE, files), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError, OSError):  # a lower limit is already in force, or this system has none
            resource.setrlimit(limit, (most, most))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that a daemon stays among our descendants

    # From here on, nothing that reads or prints can touch the conversation.
    incoming, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()

    functions = importlib.import_module(module)
    while True:
        name, arguments = json.loads(requests.get())
        try:
            reply = {"value": getattr(functions, name)(**arguments)}
        except Stopped as stopped:
            reply = {"stopped": [stopped.cause, str(stopped)]}
        print(json.dumps(reply), file=replies, flush=True)


def _listen(incoming: TextIO, requests: queue.SimpleQueue[str]) -> None:
    for line in incoming:
        requests.put(line)
    # The runner was killed, and can no longer clean up.
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
