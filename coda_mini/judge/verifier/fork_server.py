"""Stands in for `worker` on a CPU, and gives each candidate a fresh copy of this process.

Importing torch takes longer than checking a candidate, so one child serves many. It runs none of them itself.
"""

import contextlib
import json
import multiprocessing
import os
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import psutil

from coda_mini.judge.sandbox.limits import Stopped, died
from coda_mini.judge.verifier import worker

_copy: int
_connection: Connection
_found: set[Path]  # what was there before the copy, such as the sandbox's mount points


def start(**arguments: Any) -> Any:
    global _copy, _connection, _found
    _found = _files()
    _connection, theirs = multiprocessing.Pipe()
    if not (_copy := os.fork()):
        _serve(theirs)
    theirs.close()
    return _relay("start", arguments)


def ask(**arguments: Any) -> Any:
    return _relay("ask", arguments)


def end() -> bool:
    """Ends the copy and all that it started, and deletes what it wrote. False if something would not go."""
    while processes := psutil.Process().children(recursive=True):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.1)
    with contextlib.suppress(OSError, RecursionError):
        for path in sorted(_files() - _found, reverse=True):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
        return _files() == _found
    return False


def _files() -> set[Path]:
    """All that is in the scratch folder, where the child starts."""
    return set(Path.cwd().rglob("*"))


def _relay(function: str, arguments: dict[str, Any]) -> Any:
    try:
        _connection.send([function, arguments])
        value, stopped = json.loads(_connection.recv_bytes())  # not a pickle, which could run code here
    except (EOFError, OSError):
        raise died(os.waitstatus_to_exitcode(os.waitpid(_copy, 0)[1])) from None
    if stopped:
        raise Stopped(*stopped)
    return value


def _serve(connection: Connection) -> NoReturn:
    try:
        os.closerange(3, connection.fileno())  # the conversation with the judge
        while True:
            function, arguments = connection.recv()
            try:
                reply = [getattr(worker, function)(**arguments), None]
            except Stopped as stopped:
                reply = [None, [stopped.cause, str(stopped)]]
            connection.send_bytes(json.dumps(reply).encode())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
