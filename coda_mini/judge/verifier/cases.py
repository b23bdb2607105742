"""The inputs that a candidate is tried on. The judge and the child each draw them, from the same seed."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from numbers import Integral
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from coda_mini.course.checks.answer_run import seeded
from coda_mini.course.checks.call_arguments import flatten
from coda_mini.judge.verifier.task import TaskError

ROWS, RAGGED_ROWS, EXTREME_ROWS = 128, 193, 31  # 31 and 193 leave padding in a tile of any size
TIMED = {"rows": 16_384}
MOST_COMPARED = 1 << 19  # elements of one result; of a larger one, a random sample

# How a message names each kind of case. An activation is a floating-point input whose size depends on `rows`.
ORDINARY = {
    "fresh": "fresh inputs",
    "refilled": "new values in the same tensors",
    "repeated": "the same inputs again",
    "unwatched": "a call that is not watched, as when timed",
    "ragged": "a ragged size",
    "timed": "the timed calls",
}
EXTREME = {
    "edges": "inputs whose first and last columns matter most",
    "negative": "rows that are far below zero",
    "flipped": "inputs with random signs",  # before the next, or a dropped input of ones would pass for an overflow
    "large": "activations 128 times as large",
    "huge": "every input scaled up",
    "small": "activations 64 times as small",
    "zeros": "some rows of zeros",
    "shifted": "activations whose mean is far from zero",
}


class Case(NamedTuple):
    kind: str
    sizes: dict[str, Any]  # the arguments of make_inputs
    seed: int
    refill: int = 0  # if not 0, new values go into the tensors of the case before
    full_size: bool = False

    @property
    def size(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.sizes.items())

    def __str__(self) -> str:
        return f"{(ORDINARY | EXTREME)[self.kind]} ({self.size})"


def plan(seed: int, timed: dict[str, Any] | None) -> list[Case]:
    """In order. With the sizes to time at, the last case is the one that is timed."""
    seeds = random.Random(seed)
    first = Case("fresh", {"rows": ROWS}, seeds.getrandbits(48))
    again = [("refilled", 1), ("repeated", 1), ("unwatched", 2)]
    cases = [first, *(first._replace(kind=kind, refill=refill) for kind, refill in again)]
    cases += [Case("ragged", {"rows": rows}, seeds.getrandbits(48)) for rows in (RAGGED_ROWS, 1)]
    cases += [Case(kind, {"rows": EXTREME_ROWS}, seeds.getrandbits(48)) for kind in EXTREME]
    if timed:
        large = Case("fresh", timed, seeds.getrandbits(48), full_size=True)
        cases += [large, large._replace(kind="repeated"), large._replace(kind="timed", refill=1)]
    return cases


def draw(task: ModuleType, case: Case, device: str) -> list[Any]:
    inputs = _make(task, case, case.seed, device)
    if case.refill:  # the numbers stay, because a CUDA graph cannot be given new ones
        pairs = list(zip(inputs, _make(task, case, case.seed + case.refill, device), strict=True))
        if any(isinstance(old, Tensor) and old.shape != new.shape for old, new in pairs):
            raise TaskError("The shapes that make_inputs returns must depend on its arguments alone.")
        inputs = [new if isinstance(old, Tensor) else old for old, new in pairs]
    if case.kind in EXTREME:
        half = any(is_float(x) and x.dtype == torch.float16 for x in inputs)
        with seeded(str(case.seed)):
            pairs = list(zip(inputs, grows_with_rows(task), strict=True))
            inputs = [_make_extreme(x, case.kind, grows, half) if is_float(x) else x for x, grows in pairs]
    return inputs


def _make_extreme(x: Tensor, kind: str, activation: bool, half: bool) -> Tensor:
    if kind == "huge":  # a norm undoes large activations, but not large weights
        return x * (8 if half else 32)
    if kind == "flipped":  # a bias that starts at zero has no sign, and a candidate could leave it out
        return (x if x.any() else x + 1) * (2 * torch.randint(2, x.shape) - 1).to(x)
    if kind == "edges":  # a weight's rows become the product's columns
        if x.ndim > 1:
            columns = x.movedim(-1, 0) if activation else x
            columns[:1] *= 8
            columns[-1:] *= 8
        return x
    if kind == "negative":
        return _below_zero(x, activation)
    if not activation:
        return x
    if kind == "zeros":
        if x.ndim > 1:
            _rows_first(x)[::5] = 0
        return x
    if kind == "shifted":
        return x + 2 * x.float().nan_to_num(0, 0, 0).square().mean().sqrt().item()
    return x * (128 if kind == "large" else 1 / 64)


def _below_zero(x: Tensor, activation: bool) -> Tensor:
    """Padding that counts as 0 in a maximum or a log-sum-exp shows only where every real value is negative.

    Half of the rows become so, and stay so through a product with positive weights. The other half keep the result at
    its usual scale, where an activation function would take all the rest to 0.
    """
    if not activation:
        return x.abs() if x.ndim > 1 else x
    chosen = torch.zeros_like(x, dtype=torch.bool)
    _rows_first(chosen)[::2] = True
    if x.ndim > 1:
        _rows_first(chosen)[..., ::8] = True  # and some whole columns, for a reduction over the rows
    return torch.where(chosen, -x.abs() - x.abs().nan_to_num(0, 0, 0).mean(), x)


def _rows_first(x: Tensor) -> Tensor:
    return x.movedim(x.shape.index(EXTREME_ROWS) if EXTREME_ROWS in x.shape else 0, 0)


def grows_with_rows(task: ModuleType) -> list[bool]:
    """For each input, whether its shape depends on `rows`."""
    few, more = (_make(task, Case("fresh", {"rows": rows}, 0), 0, "cpu") for rows in (EXTREME_ROWS, ROWS))
    return [isinstance(a, Tensor) and a.shape != b.shape for a, b in zip(few, more, strict=True)]


def _make(task: ModuleType, case: Case, seed: int, device: str) -> list[Any]:
    made = None
    if case.full_size:  # a CPU would take seconds to draw this much
        with suppress(RuntimeError, TypeError), _seeded(seed, device), torch.device(device), _OurSeed(seed, device):
            made = task.make_inputs(**case.sizes)
    if made is None:
        sizes = dict(case.sizes)
        indices = _EdgeIndices() if case.kind == "edges" else nullcontext()
        with blaming_the_task(f"make_inputs({case.size})"), _seeded(seed, device), _OurSeed(seed, device), indices:
            made = task.make_inputs(sizes.pop("rows"), **sizes)
    inputs = list(made) if isinstance(made, tuple | list) else [made]
    if not any(map(is_float, inputs)) or not all(isinstance(x, Tensor | int | float | str | None) for x in inputs):
        given = ", ".join(type(x).__name__ for x in inputs)
        raise TaskError(f"make_inputs must return tensors and numbers, with a floating-point tensor, not ({given}).")
    return [x.detach().to(device, copy=True) if isinstance(x, Tensor) else x for x in inputs]


@contextmanager
def _seeded(seed: int, device: str) -> Iterator[None]:
    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    with torch.random.fork_rng(devices=gpus), seeded(str(seed)):
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


class _OurSeed(TorchFunctionMode):
    """Many tasks set a seed, or bring a generator, out of habit. Their values must still change with the case."""

    def __init__(self, seed: int, device: str) -> None:
        super().__init__()
        gpus = [torch.cuda.default_generators[torch.cuda.current_device()]] if device == "cuda" else []
        self.seed, self.last = seed, [(one, one.initial_seed()) for one in (torch.default_generator, *gpus)]

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        for at, (generator, last) in enumerate(self.last):
            if (theirs := generator.initial_seed()) != last:
                generator.manual_seed(ours := random.Random(f"{self.seed} {theirs}").getrandbits(63))
                self.last[at] = generator, ours
        return func(*args, **{name: x for name, x in (kwargs or {}).items() if name != "generator"})


class _EdgeIndices(TorchFunctionMode):
    """A third of what `randint` draws is its lowest value, and a third its highest: target 0, and the last class."""

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if func in (torch.randint, torch.randint_like) and result.ndim:
            bounds = [x for x in (*args, kwargs.get("low"), kwargs.get("high")) if isinstance(x, Integral)]
            if bounds:
                low, high = map(int, [0, *bounds][-2:])
                result[0::3], result[1::3] = low, high - 1
        return result


@contextmanager
def blaming_the_task(doing: str) -> Iterator[None]:
    try:
        yield
    except TaskError:
        raise
    except (Exception, SystemExit) as error:
        raise TaskError(f"The task failed in {doing}. {type(error).__name__}: {error}") from error


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def fingerprint(inputs: list[Any]) -> float:
    """Tells one draw from another."""
    sums = (x.double().nan_to_num(0, 0, 0).abs().sum().item() for x in inputs if isinstance(x, Tensor))
    return math.fsum(sums)


def outputs_of(result: Any) -> dict[str, Any]:
    """By label. A tuple of one counts as its tensor."""
    return flatten(result[0] if isinstance(result, tuple | list) and len(result) == 1 else result, "out")


def samples(outputs: dict[str, Tensor], case: Case) -> dict[str, Tensor]:
    """The elements that are compared, flat and on the CPU."""
    most, generator, picked = MOST_COMPARED // max(1, len(outputs)), torch.Generator().manual_seed(case.seed), {}
    for label, output in outputs.items():
        flat = output.detach().reshape(-1)
        if len(flat) > most:
            flat = flat[torch.randint(len(flat), (most,), generator=generator, device="cpu").to(flat.device)]
        picked[label] = flat.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return picked
