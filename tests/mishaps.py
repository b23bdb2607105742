"""What befalls files: a full disk, and seeded random damage."""

import errno
import os
from contextlib import contextmanager
from unittest import mock


@contextmanager
def full_disk(after=0):
    """The disk takes `after` more files."""
    room = iter(range(after))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch("os.fsync", fsync):
        yield


def damage(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        filler = rng.choice([b"", rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, bytes(4), b"%", b"(", b"\\n "])
        content = content[:start] + filler + content[start + rng.choice([0, len(filler), len(filler), 40]) :]
    return content


def scramble(value, rng):
    """Valid JSON, with some parts of another type."""
    if rng.random() < 0.03:
        return rng.choice([None, 1.5, "", "\ud800", [], {}, [[]], True])
    if isinstance(value, dict):
        return {key: scramble(part, rng) for key, part in value.items() if rng.random() > 0.02}
    return [scramble(part, rng) for part in value] if isinstance(value, list) else value
