"""One drawing of a task's cases, with their right answers. All the candidates of one call get the same cases."""

import hashlib
import math
from collections.abc import Sequence
from numbers import Real

import torch

from coda_mini.judge.verifier import cases
from coda_mini.judge.verifier.fp64_reference import Expected
from coda_mini.judge.verifier.task import Task, TaskError, load


class CaseSuite:
    def __init__(self, task: Task, seed: int, device: str, notes: Sequence[str] = ()) -> None:
        self.task, self.seed, self.device = task, seed, device
        self.digest = hashlib.sha256(task.source.encode()).hexdigest()[:8]
        with cases.blaming_the_task(str(task.path)):
            module = load(task.source, f"task_{self.digest}")
        for needed in ("make_inputs(rows)", "reference(*inputs)"):
            if not callable(getattr(module, needed.partition("(")[0], None)):
                raise TaskError(f"A task must define `{needed}`, and {task.path} does not.")
        budget, timed = getattr(module, "BUDGET", None), getattr(module, "TIMED", {})
        if budget is not None and not (isinstance(budget, Real) and 0 < float(budget) < 1):
            raise TaskError(f"BUDGET is a relative error between 0 and 1, such as 1e-2, not {budget!r}.")
        if not isinstance(timed, dict) or not all(isinstance(size, int | float | str) for size in timed.values()):
            raise TaskError(f'TIMED holds arguments of make_inputs, such as {{"rows": 16384}}, not {timed!r}.')

        plan = cases.plan(seed, cases.TIMED | timed if device == "cuda" else None)
        first, other, again = (cases.draw(module, case, device) for case in (plan[0], plan[1], plan[0]))
        self.fingerprint = cases.fingerprint(first)
        if not math.isclose(self.fingerprint, cases.fingerprint(again), rel_tol=1e-6):
            raise TaskError("make_inputs gave other values from the same seed. Draw them from torch's own generator.")
        if self.fingerprint == cases.fingerprint(other):
            raise TaskError("make_inputs gives the same values every time. Draw them with torch, such as torch.randn.")
        self.grows = cases.grows_with_rows(module)
        ordinary = Expected(module, plan[0], device)
        if any(want.isnan().any() for want in ordinary.want.values()):
            raise TaskError(f"reference gives NaN on {plan[0]}, so no candidate can be judged.")
        self.expectations, self.notes = [ordinary], list(notes)
        for case in plan[1:]:
            if expected := _expected_if_defined(case, ordinary):
                self.expectations.append(expected)
            else:
                self.notes.append(f"Not tried, as the task has no value there: {case}.")
        self.notes += [
            f"Input {number} is the same on every draw, so a candidate may rely on its values. Can they be random?"
            for number, (old, new) in enumerate(zip(first, other, strict=True), 1)
            if cases.is_float(old) and old.numel() > 1 and torch.equal(old, new)
        ]
        if device == "cuda":
            torch.cuda.empty_cache()


def _expected_if_defined(case: cases.Case, ordinary: Expected) -> Expected | None:
    """A task need not be defined on extreme inputs, as a logarithm is not, or on one row, as BatchNorm is not."""
    if case.kind not in cases.EXTREME and case.sizes["rows"] != 1:
        return Expected(ordinary.task, case, ordinary.device)
    try:
        expected = Expected(ordinary.task, case, ordinary.device)
    except TaskError:
        return None
    return expected if _as_finite(expected, ordinary) else None


def _as_finite(expected: Expected, ordinary: Expected) -> bool:
    pairs = zip(expected.want.values(), ordinary.want.values(), strict=True)
    return all(not want.isnan().any() and (want.isfinite().all() or usual.isinf().any()) for want, usual in pairs)
