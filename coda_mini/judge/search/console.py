"""What a search prints."""

import textwrap
from collections.abc import Iterator
from typing import Any

from coda_mini.judge.search.log import WINNER, Search
from coda_mini.judge.search.proposals import Attempt
from coda_mini.judge.terminal_text import printable
from coda_mini.judge.verifier.report import NOT_JUDGED, PEERS, Report

UNTIMED = "There is no GPU, so nothing was timed: candidates were ranked by bytes moved, then by launches."


def show(text: str) -> None:
    print(text, flush=True)  # a pipe would hold it back


def line(attempt: Attempt) -> str:
    report = attempt.report
    refusal = "not judged: it needs a GPU" if report.reason == NOT_JUDGED else f"rejected: {report.reason}"
    verdict = figures(report) if report.accepted else refusal
    return f"{attempt.number:3}  {verdict:36}  {textwrap.shorten(attempt.proposal.note, 100)}".rstrip()


def figures(report: Report) -> str:
    ms = report.ms
    if "candidate" not in ms:
        return f"{report.bytes:,} bytes, {report.launches} launch{'es' * (report.launches != 1)}"
    ratios = [f"{ms['candidate'] / ms[peer]:.2f} × {name}" for peer, name in PEERS.items() if ms.get(peer)]
    return ", ".join([f"{ms['candidate']:.3f} ms", *ratios])


def outcome(search: Search) -> Iterator[str]:
    yield search.ending
    if search.winner:
        report = search.winner.report
        yield f"Timed on {report.card}." if report.ms else UNTIMED
        yield f"The winner is number {search.winner.number}, with {figures(report)}: {search.folder / WINNER}"
    elif failed := search.finalists or search.attempts:
        yield f"There is no winner. The last was rejected: {failed[-1].report.message}"
    else:
        yield "There is no winner."


def heading(search: Search) -> str:
    """The comment at the top of the winner's file."""
    assert search.winner
    report = search.winner.report
    where = f"Timed on {report.card}" if report.ms else "Not timed, as there was no GPU"
    lines = [f"Found by `coda-mini search` for {search.task}.", f"{where}: {figures(report)}."]
    return "".join(f"# {printable(' '.join(text.split()))}\n" for text in lines) + "\n"


def name_of(proposer: Any) -> str:
    """Never its repr, which could show a key."""
    named = proposer if hasattr(proposer, "__qualname__") else type(proposer)
    return f"{named.__module__}.{named.__qualname__.partition('.<locals>')[0]}"
