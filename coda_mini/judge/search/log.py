"""A search's log: one JSON object a line, each on disk before the next, so an interrupt loses at most the last."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coda_mini.judge.search.proposals import Attempt, Proposal
from coda_mini.judge.verifier.report import Report

FORMAT = 1
LOG, WINNER = "log.jsonl", "winner.py"


class SearchError(Exception):
    """A mistake for the user to fix."""


@dataclass(repr=False)
class Search:
    """What a search did. `search` returns one, and `read_log` gives it back."""

    task: str
    folder: Path
    setup: dict[str, Any]  # the proposer, budget, beam and versions
    attempts: list[Attempt] = field(default_factory=list)
    finalists: list[Attempt] = field(default_factory=list)  # the best attempts, each with a fresh report
    winner: Attempt | None = None  # one of the finalists
    ending: str = ""  # why it stopped; empty if it was cut short

    def __repr__(self) -> str:
        outcome = f"winner {self.folder / WINNER}" if self.winner else "no winner"
        return f"<search of {self.task}: {len(self.attempts)} attempts, {outcome}>"


def candidate_file(search: Search, number: int) -> Path:
    return search.folder / "candidates" / f"{number:02}.py"


def start(search: Search) -> None:
    _append(search, {"event": "start", "format": FORMAT, "task": search.task, "setup": search.setup})


def add(search: Search, attempt: Attempt, final: bool = False) -> None:
    (search.finalists if final else search.attempts).append(attempt)
    head = {"event": "finalist" if final else "attempt", "number": attempt.number, "round": attempt.round}
    proposal = attempt.proposal
    _append(search, {**head, "note": proposal.note, "report": attempt.report.as_dict(), "source": proposal.source})


def end(search: Search) -> None:
    _append(search, {"event": "end", "ending": search.ending, "winner": search.winner and search.winner.number})


def _append(search: Search, line: dict[str, Any]) -> None:
    try:
        with (search.folder / LOG).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = str(search.folder / LOG)  # a failed write does not name its file
        raise


def read_log(path: str | Path) -> Search:
    """Read a search's folder or its log, even if the search was cut short or is still running."""
    path = Path(path) / LOG if Path(path).is_dir() else Path(path)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    search = None
    for number, text in enumerate(lines, start=1):
        try:
            if text.strip():
                search = _replay(search, json.loads(text), path)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            if number < len(lines):  # a last line with no newline was still being written
                raise SearchError(f"{path} is not a search's log, or its line {number} is damaged: {error}") from None
    if search is None:
        raise SearchError(f"{path} holds no search.")
    return search


def _replay(search: Any, line: dict[str, Any], path: Path) -> Search:
    if search is None:
        if line["format"] > FORMAT:
            raise SearchError(
                f"{path} has format {line['format']}, and this release reads {FORMAT}. Upgrade coda-mini."
            )
        return Search(line["task"], path.parent, line["setup"])
    if line["event"] in ("attempt", "finalist"):
        proposal, report = Proposal(line["source"], line["note"]), Report.from_dict(line["report"])
        attempts = search.attempts if line["event"] == "attempt" else search.finalists
        attempts.append(Attempt(proposal, report, line["number"], line["round"]))
    elif line["event"] == "end":
        search.ending = line["ending"]
        search.winner = next((one for one in search.finalists if one.number == line["winner"]), None)
    return search
