"""A lock for each GPU, so that processes which share one do not time at once."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

POLL_SECONDS = 0.1

_held: ContextVar[tuple[Path, ...]] = ContextVar("held", default=())


@contextmanager
def lock_gpu(gpu_id: str, on_wait: Callable[[float], None]) -> Iterator[None]:
    """Hold this GPU's lock, calling `on_wait(seconds so far)` while another process has it. It may be nested.

    The operating system drops the lock when its holder dies, so a crashed notebook blocks nobody.
    """
    path = Path(tempfile.gettempdir()) / f"coda-mini-gpu-{gpu_id}.lock"
    if sys.platform == "win32" or path in _held.get():
        yield
        return
    # Not filelock: it refuses a file that another user made, and learners on one server are different users.
    import fcntl

    with open(_open_shared(path), "rb") as file:
        start = time.monotonic()
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(POLL_SECONDS)
                on_wait(time.monotonic() - start)
        before = _held.set((*_held.get(), path))
        try:
            yield
        finally:
            _held.reset(before)
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a forked child has the file open too


def _open_shared(path: Path) -> int:
    """Under fs.protected_regular, a plain O_CREAT fails on another user's file in /tmp, whatever its mode."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    os.fchmod(descriptor, 0o644)  # whatever the umask
    return descriptor
