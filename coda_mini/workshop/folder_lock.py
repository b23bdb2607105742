"""What the commands that write to a folder share: they take turns, and they stop cleanly."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from coda_mini.files import DRAFTS

LOCK = ".coda-mini.lock"


@contextmanager
def sole_use_of(folder: Path, *inner: str) -> Iterator[None]:
    """Waits for any other command at work in `folder`. Clears it, and its `inner` folders, of a killed one's drafts."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run that is writing to {folder}.", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        for draft in [*folder.glob(DRAFTS), *(path for name in inner for path in (folder / name).rglob(DRAFTS))]:
            draft.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


@contextmanager
def stopping_cleanly(advice: str) -> Iterator[None]:
    """Treats `kill` and a closed terminal as Ctrl-C, so that drafts and children go too, and then gives `advice`."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # nohup still holds
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted. {advice}", file=sys.stderr, flush=True)
        raise
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
