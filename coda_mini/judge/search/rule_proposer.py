"""The proposer that needs no model. It tries each move on a task's CHAIN, then combines those that were accepted."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from coda_mini.judge.search.codegen import write
from coda_mini.judge.search.fusion_plans import Move, Plan, Unwritable, arrange, describe, moves_of
from coda_mini.judge.search.proposals import Attempt, Proposal, Proposer, ProposerError
from coda_mini.judge.search.task_chain import Chain
from coda_mini.judge.verifier.task import Task


class Trial(NamedTuple):
    move: Move
    before: str  # the candidate's source without the move
    after: str


def proposer(chain: Chain) -> Proposer:
    """It remembers what it has learned, so each search needs a new one."""
    if not source_of(chain, Plan()):
        raise ProposerError(
            "A line of the CHAIN cannot be written as an epilogue: it mixes a value with its `even` or `odd` half."
        )
    plans: dict[str, Plan] = {}  # by source, for all that was proposed
    costs: dict[str, float] = {}  # by source; infinite if rejected
    trials: list[Trial] = []

    def offer(plan: Plan, note: str) -> Iterator[Proposal]:
        if (source := source_of(chain, plan)) and source not in plans:
            plans[source] = plan
            yield Proposal(source, note)

    def extend(plan: Plan, moves: Iterable[Move]) -> Iterator[Proposal]:
        for move in moves:
            if (more := _adding(chain, plan, [move])) != plan:
                trials.append(Trial(move, source_of(chain, plan), source_of(chain, more)))
                yield from offer(more, describe(chain, move))

    def propose(task: Task, beam: list[Attempt], last_round: list[Attempt]) -> Iterator[Proposal]:
        costs.update({attempt.proposal.source: attempt.cost for attempt in last_round})
        if last_round and not beam:
            raise ProposerError(f"The CHAIN does not compute `reference`, even unfused. {last_round[0].report.message}")
        moves = list(moves_of(chain, on_gpu=bool(beam and beam[0].report.card)))
        worked, judged = _review(trials, costs)
        worked.sort(key=lambda move: move.kind != "carry")

        best = plans[beam[0].proposal.source] if beam else Plan()
        base = _adding(chain, best, worked)
        if source_of(chain, base) not in plans:
            yield from offer(base, f"combine {len(base)} accepted moves" if base else "every operation on its own")
        elif base != best:  # together they were wrong, or slower: so add them one at a time
            base = best
            for attempt in beam:
                yield from extend(plans[attempt.proposal.source], (move for move in worked if move.kind != "tile"))
        yield from extend(base, (move for move in moves if move not in judged))

    return propose


def source_of(chain: Chain, plan: Plan) -> str:
    """The candidate's file, or "" if there is none."""
    with contextlib.suppress(Unwritable):
        return write(chain, arrange(chain, plan))
    return ""


def _adding(chain: Chain, plan: Plan, moves: list[Move]) -> Plan:
    """The plan, with each of the moves that can be written and that changes it. A GEMM keeps its first tiling."""
    for move in moves:
        retiles = move.kind == "tile" and any(other[:2] == move[:2] for other in plan)
        if not retiles and source_of(chain, plan | {move}) not in ("", source_of(chain, plan)):
            plan |= {move}
    return plan


def _review(trials: list[Trial], costs: dict[str, float]) -> tuple[list[Move], set[Move]]:
    """The moves worth keeping, best first, and all the moves that have been tried on a plan that was right."""
    fair = [trial for trial in trials if trial.after in costs and costs.get(trial.before, math.inf) < math.inf]
    # Fusing often pays only once its neighbours are fused too, so it need only be right. A tiling must be faster.
    good = [one for one in fair if costs[one.after] < (costs[one.before] if one.move.kind == "tile" else math.inf)]
    good.sort(key=lambda trial: costs[trial.after])
    return list(dict.fromkeys(trial.move for trial in good)), {trial.move for trial in fair}
