"""Tells the results that the grader wrote from any that a person has changed or put there, which it never replaces."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from coda_mini.files import write_atomically
from coda_mini.judge.grading.results import FORMAT, GradingError

MANIFEST = ".written.json"  # {"format": 1, "files": [a digest of each file's name and content]}


def check(out: Path, paths: Iterable[Path]) -> set[str]:
    """Refuses unless each of `paths` is missing or as the grader left it. Returns the digests of those present."""
    written = _read(out)
    present = {path: _digest(path, path.read_bytes()) for path in paths if path.is_file()}
    if changed := [str(path) for path, digest in present.items() if digest not in written]:
        names = ", ".join(changed[:5]) + (f" and {len(changed) - 5} more" if changed[5:] else "")
        raise GradingError(
            f"Will not replace what is edited, damaged or not the grader's: {names}. "
            "Rename or delete that, or give --out another folder."
        )
    return set(present.values())


def replace(out: Path, files: Mapping[Path, bytes], former: Iterable[Path]) -> list[Path]:
    """Writes `files`. Deletes those of the `former` that the grader wrote and no longer does, and returns them."""
    written, replaced = _read(out), check(out, files)
    fresh = {_digest(path, content) for path, content in files.items()}
    leftovers = {path: _digest(path, path.read_bytes()) for path in former if path.is_file()}
    stale = {path: digest for path, digest in leftovers.items() if digest in written and digest not in replaced}
    # Both versions first, so that wherever this is interrupted the next run knows each file for the grader's.
    _write(out, {*fresh, *replaced, *stale.values()})
    for path, content in files.items():
        write_atomically(path, content)
    for path in stale:
        path.unlink()
    _write(out, fresh)
    return sorted(stale)


def _digest(path: Path, content: bytes) -> str:
    name = path.name.casefold().encode(errors="surrogateescape")  # on a Mac, Ana.html is ana.html
    return hashlib.sha256(name + b"/" + content).hexdigest()[:16]


def _read(out: Path) -> set[str]:
    try:
        manifest = json.loads((out / MANIFEST).read_bytes())
    except FileNotFoundError:
        return set()
    except (ValueError, RecursionError):
        manifest = None
    match manifest:
        case {"format": int(version)} if version > FORMAT:
            raise GradingError(f"{out} holds results from a later coda-mini. Upgrade this one, or name another folder.")
        case {"format": 1, "files": list(digests)}:
            return set(map(str, digests))
    raise GradingError(f"{out / MANIFEST} is damaged, so edits there cannot be told. Give --out another folder.")


def _write(out: Path, digests: set[str]) -> None:
    write_atomically(out / MANIFEST, json.dumps({"format": FORMAT, "files": sorted(digests)}))
