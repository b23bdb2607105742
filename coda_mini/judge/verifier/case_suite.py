"""One drawing of a task's cases, with their right answers. Every candidate of a contest sits the same one."""

import hashlib
import math
from numbers import Real

import torch

from coda_mini.judge.verifier import cases
from coda_mini.judge.verifier.fp64_reference import Truth
from coda_mini.judge.verifier.task import Task, TaskError, load


class Exam:
    def __init__(self, task: Task, seed: int, device: str) -> None:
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
        truths = [Truth(module, case, device) for case in plan]
        if any(want.isnan().any() for want in truths[0].want.values()):
            raise TaskError(f"reference gives NaN on {plan[0]}, so no candidate can be judged.")
        # An extreme case may lie outside what the task is defined for, as negative inputs do for a logarithm.
        self.truths = [one for one in truths if one.case.kind not in cases.EXTREME or _as_finite(one, truths[0])]
        self.notes = [f"Not tried, as the task has no value there: {t.case}." for t in truths if t not in self.truths]
        self.notes += [
            f"Input {number} is the same on every draw, so a candidate may rely on its values. Can they be random?"
            for number, (old, new) in enumerate(zip(first, other, strict=True), 1)
            if cases.is_float(old) and old.numel() > 1 and torch.equal(old, new)
        ]
        if device == "cuda":
            torch.cuda.empty_cache()


def _as_finite(truth: Truth, ordinary: Truth) -> bool:
    pairs = zip(truth.want.values(), ordinary.want.values(), strict=True)
    return all(not want.isnan().any() and (want.isfinite().all() or usual.isinf().any()) for want, usual in pairs)
