"""Which exercises this learner has passed, kept in one small file.

The file is `{"format": 1, "exercises": {id: "passed" or "wrong"}}`.
"""

import json
import os
import sys
from datetime import datetime
from pathlib import Path

import platformdirs
from filelock import FileLock

from coda_mini.files import write_atomically

FORMAT = 1
LOCK_SECONDS = 2


class _LaterFormat(Exception):
    pass


def progress_path() -> Path:
    return Path(os.environ.get("CODA_MINI_PROGRESS") or platformdirs.user_data_path("coda-mini") / "progress.json")


def read_progress() -> dict[str, str]:
    """The status, "passed" or "wrong", of each exercise tried, by id. Empty if there is no usable record."""
    try:
        return _read(progress_path())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, _LaterFormat) as error:
        print(f"Your progress cannot be shown: {error}", file=sys.stderr)
        return {}


def record_progress(id: str, status: str) -> None:
    """Notes a learner's attempt. A pass is kept for good, so trying things out afterwards costs nothing."""
    try:
        if status not in ("passed", "wrong") or not _is_a_learners_attempt():
            return
        path = progress_path()
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock", timeout=LOCK_SECONDS):
            statuses = _read_or_set_aside(path)
            if statuses.get(id) not in ("passed", status):
                write_atomically(path, json.dumps({"format": FORMAT, "exercises": {**statuses, id: status}}, indent=1))
    # Progress is a convenience, so a full disk, a read-only home or a stuck lock must not fail a check.
    except (OSError, RuntimeError, _LaterFormat) as error:
        print(f"This attempt was not added to your progress: {error}", file=sys.stderr)


def _is_a_learners_attempt() -> bool:
    """A notebook's kernel runs in the notebook's folder, and one that nbval starts inherits pytest's variables."""
    folders = {Path.cwd().name, Path(os.environ.get("JPY_SESSION_NAME", "")).parent.name}
    return "PYTEST_VERSION" not in os.environ and not folders & {"solutions", "lessons"}


def _read(path: Path) -> dict[str, str]:
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        record = None
    match record:
        case {"format": int(version)} if version > FORMAT:
            raise _LaterFormat(f"{path} is from a later coda-mini. Upgrade this one.")
        case {"format": 1, "exercises": dict(statuses)} if all(one in ("passed", "wrong") for one in statuses.values()):
            return statuses
    raise ValueError(f"{path} is damaged.")


def _read_or_set_aside(path: Path) -> dict[str, str]:
    try:
        return _read(path)
    except FileNotFoundError:
        return {}
    except ValueError as error:
        kept = path.replace(f"{path}.damaged-{datetime.now():%Y%m%d-%H%M%S-%f}")
        print(f"{error} It is kept as {kept.name}, and your progress starts again.", file=sys.stderr)
        return {}
