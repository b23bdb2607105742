"""What a task gives in fp64, and how far from that an honest kernel may land. It stays in the judge's process."""

import functools
import math
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from coda_mini.course.checks.answer_run import seeded
from coda_mini.course.checks.call_arguments import tensors_in
from coda_mini.judge.verifier.cases import EXTREME, Case, blaming_the_task, draw, is_float, outputs_of, samples
from coda_mini.judge.verifier.task import TaskError
from coda_mini.measure.compare import TOLERANCES, Comparison, Errors, tolerance_for
from coda_mini.measure.eager_traffic import OperatorWatch
from coda_mini.measure.gemm_baseline import PRODUCTS
from coda_mini.measure.traffic import traffic

FEW = 256  # the error of fewer elements than this varies much from draw to draw
WIDE_SHARE = 1 / 8  # of the budget, for an fp32 output of 16-bit inputs
_one_at_a_time = threading.RLock()  # torch's generator and default dtype belong to the whole process


class Work(NamedTuple):
    """What the reference does in its own dtypes."""

    widest: int  # the elements of the largest tensor that it makes
    flops: int
    bytes: int  # that no fusion can save


class Expected:
    def __init__(self, task: ModuleType, case: Case, device: str) -> None:
        self.task, self.case, self.device = task, case, device
        with _one_at_a_time:
            inputs = draw(task, case, device)
            outputs = self._reference(inputs, _InFp64())
        self.rounding = tolerance_for(inputs)
        self.input_sizes = [x.numel() if isinstance(x, Tensor) else 0 for x in inputs]
        self.shapes = {label: list(output.shape) for label, output in outputs.items()}
        self.want = samples(outputs, case)

    def _reference(self, inputs: list[Any], mode: OperatorWatch) -> dict[str, Tensor]:
        with blaming_the_task(f"reference, on {self.case}"), seeded(str(self.case.seed)), torch.device(self.device):
            if isinstance(mode, _InFp64):
                torch.set_default_dtype(torch.float64)  # until `seeded` ends
                inputs = [mode.perturb(x.double(), TOLERANCES.get(x.dtype, 0.0)) if is_float(x) else x for x in inputs]
            versions = [x._version for x in tensors_in(inputs)]
            with mode:
                result = self.task.reference(*inputs)
        if versions != [x._version for x in tensors_in(inputs)]:
            raise TaskError("reference changes one of its inputs, which no candidate may do. Return a new tensor.")
        outputs = outputs_of(result)
        if not outputs or not all(isinstance(x, Tensor) and not x.is_complex() for x in outputs.values()):
            raise TaskError(f"reference must return a real tensor or a tuple of them, not {result!r:.60}.")
        return outputs

    def allowed(self, label: str, errors: Errors, dtype: torch.dtype) -> Errors:
        """For an output in `dtype`: the budget or, if `errors` is past that, what rounding explains on these inputs."""
        stated, extreme = getattr(self.task, "BUDGET", None), self.case.kind in EXTREME
        # An fp32 sum of 16-bit values is not rounded to 16 bits, and the errors of its terms mostly cancel.
        is_wide = not stated and dtype in (torch.float32, torch.float64) and self.rounding > TOLERANCES[torch.float32]
        budget = (stated or self.rounding) * (4 if extreme else 1) * (WIDE_SHARE if is_wide else 1)
        least = Errors.allowed_by(budget if self.want[label].is_floating_point() else 0.0)
        if errors.within(least):
            return least
        with _one_at_a_time:
            results = self._perturbed_results + (self._pytorch_results if extreme or is_wide else [])
        rounded = [Comparison(result[label], self.want[label]).measured for result in results]
        # On extreme inputs PyTorch may overflow, and then so may we.
        rounded = [one for one in rounded if extreme or math.isfinite(one.worst)] or [Errors(0.0, 0.0)]
        margin = 4 if extreme or len(self.want[label]) < FEW else 0 if stated else 2
        overall = max(least.overall, margin * max(one.overall for one in rounded))
        # Where a function is steep, one element can take all the error that the whole is allowed.
        return Errors(overall, math.inf if extreme else max(least.worst, 4 * max(one.worst for one in rounded)))

    @functools.cached_property
    def _perturbed_results(self) -> list[dict[str, Tensor]]:
        """The reference in fp64, with the rounding errors of a kernel added."""
        count = 16 if min(map(len, self.want.values())) < FEW else 1 if self.case.full_size else 4
        return self._results_under([_InFp64(self.rounding, self.case.seed + i, self.device) for i in range(count)])

    @functools.cached_property
    def _pytorch_results(self) -> list[dict[str, Tensor]]:
        """The reference as it is written, in its own dtypes."""
        return self._results_under([_WorkCounter()])

    def _results_under(self, modes: list[OperatorWatch]) -> list[dict[str, Tensor]]:
        results = []
        for mode in modes:
            with suppress(TaskError):  # a rounding error may take an input out of the reference's domain
                results.append(samples(self._reference(draw(self.task, self.case, self.device), mode), self.case))
        return results

    @functools.cached_property
    def work(self) -> Work:
        with _one_at_a_time:
            inputs, counter = draw(self.task, self.case, self.device), _WorkCounter()
            with traffic() as eager:
                outputs = self._reference(inputs, counter)
        # A candidate may return a narrower dtype than the reference does.
        ends = sum(x.nbytes for x in inputs if isinstance(x, Tensor))
        ends += sum(x.numel() * min(2, x.element_size()) for x in outputs.values())
        return Work(counter.widest, counter.flops, min(ends, eager.bytes))  # a look-up reads only part of its table


class _InFp64(OperatorWatch):
    """Keeps a reference in fp64 even if it says `.float()`. Given a tolerance, it also errs as a kernel would.

    A kernel computes in fp32, and rounds what it stores: at most the operands and the result of each product.
    """

    def __init__(self, tolerance: float = 0.0, seed: int = 0, device: str = "cpu") -> None:
        super().__init__()
        self.tolerance, self.generator = tolerance, torch.Generator(device).manual_seed(seed)

    def perturb(self, x: Tensor, tolerance: float) -> Tensor:
        if not self.tolerance or not x.is_floating_point():
            return x
        noise = torch.randn(x.shape, dtype=x.dtype, generator=self.generator, device=self.generator.device)
        return x * noise.to(x.device).mul_(tolerance / 5).add_(1)  # a tolerance is five roundings

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = {key: torch.float64 if key == "dtype" and x in TOLERANCES else x for key, x in (kwargs or {}).items()}
        if (at := PRODUCTS.get(op.overloadpacket.__name__)) is None or op._schema.is_mutable:
            return op(*args, **kwargs)
        left = self.perturb(args[at], self.tolerance)
        return self.perturb(op(*args[:at], left, *args[at + 1 :], **kwargs), self.tolerance)


class _WorkCounter(OperatorWatch):
    def __init__(self) -> None:
        super().__init__()
        self.widest = self.flops = 0

    def saw(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if not op.is_view:
            self.widest = max([self.widest, *(x.numel() for x in tree_leaves(result) if isinstance(x, Tensor))])
        if (at := PRODUCTS.get(op.overloadpacket.__name__)) is not None:
            self.flops += 2 * result.numel() * args[at].shape[-1]
