"""The outcomes of notebooks already graded, a file for each, named by all that they depend on."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from coda_mini.files import write_atomically
from coda_mini.judge.grading.results import FORMAT, STATUSES, Outcome


class Cache:
    def __init__(self, folder: Path, conditions: object) -> None:
        self.folder, self.conditions = folder, conditions

    def key(self, cells: Sequence[tuple[int, str]], ids: Sequence[str]) -> str:
        """It covers the format, so no version ever replaces another's entry."""
        return hashlib.sha256(json.dumps([FORMAT, self.conditions, cells, ids]).encode()).hexdigest()[:32]

    def read(self, key: str, ids: Sequence[str]) -> dict[str, Outcome] | None:
        """None if the entry is missing, damaged or of another format: the notebook is then graded again."""
        try:
            entry = json.loads((self.folder / f"{key}.json").read_bytes())
            outcomes = {id: Outcome(**entry["outcomes"][id]) for id in ids}
            return outcomes if entry["format"] == FORMAT and _are_grades(outcomes) else None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None

    def write(self, key: str, outcomes: dict[str, Outcome]) -> None:
        """Keeps nothing of a notebook on which the grader failed, so the next run tries it again."""
        if _are_grades(outcomes):
            entry = {"format": FORMAT, "outcomes": {id: dataclasses.asdict(one) for id, one in outcomes.items()}}
            write_atomically(self.folder / f"{key}.json", json.dumps(entry))


def _are_grades(outcomes: dict[str, Outcome]) -> bool:
    return all(
        outcome.status in STATUSES and all(isinstance(text, str) for text in vars(outcome).values())
        for outcome in outcomes.values()
    )
