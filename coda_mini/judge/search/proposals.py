"""What passes between the search and a proposer."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from coda_mini.judge.verifier.report import Report
from coda_mini.judge.verifier.task import Task


class ProposerError(Exception):
    """The proposer cannot go on. The search ends with what it has, and shows this message."""


@dataclass(frozen=True)
class Proposal:
    source: str  # of a Python file that defines `candidate`
    note: str = ""  # what is new in it, in one line


@dataclass(frozen=True)
class Attempt:
    proposal: Proposal
    report: Report
    number: int = 0  # counts a search's proposals, from 1
    round: int = 0

    @property
    def cost(self) -> float:
        """What the search lowers: time divided by the floor's on a GPU, and bytes without one."""
        report = self.report
        if not report.accepted:
            return math.inf
        if "candidate" in report.ms:  # the floor was timed in the same run, so the ratio cancels the clock's drift
            return report.ms["candidate"] / (report.ms.get("floor") or 1.0)
        return math.inf if report.bytes is None else report.bytes


# From the task, the best attempts so far (best first) and all those of the last round, to the next round's proposals.
Proposer = Callable[[Task, list[Attempt], list[Attempt]], Iterable[Proposal]]
