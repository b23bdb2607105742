"""Writing a file so that no reader ever sees half of it."""

import errno
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

DRAFTS = f".{'[0-9a-f]' * 32}.tmp"  # matches what a writer leaves if it is killed outright


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content` (text as UTF-8). An interrupt or a full disk leaves the old file whole."""
    target = Path(os.path.realpath(path))  # write through a link, not over it
    if target.exists() and not target.is_file():  # the rename would put a file in place of a device or a pipe
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because a rename is atomic only within one file system.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:  # it names the draft, or no file at all
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
