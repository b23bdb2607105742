"""For a formula or a count: finds the one term, or the one factor, by which it differs from the right result."""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction

import torch
from torch import Tensor

from coda_mini.course.checks.case_run import Trial
from coda_mini.course.checks.verdict import Finding

MOST_FACTORS = 3  # a longer product could be the whole answer
MOST_INPUTS = 8


def explain_difference(trials: Sequence[Trial], failed: Trial) -> Finding | None:
    """Fits a simple number times a product of the inputs, to the difference and to the ratio, in all cases at once."""
    label = failed.wrong_part
    if label is None or failed.exercise.form.launches_kernels or len(failed.inputs) > MOST_INPUTS:
        return None

    def samples(values: list[Tensor | float]) -> Tensor:
        """One for each element of the result in each case."""
        tensors = (torch.as_tensor(value, dtype=torch.float64) for value in values)
        return torch.cat(
            [x.expand(trial.want[label].shape).flatten() for x, trial in zip(tensors, trials, strict=True)]
        )

    got, want = samples([trial.got[label] for trial in trials]), samples([trial.want[label] for trial in trials])
    if len(got) < 2 or len(got.unique()) < 2:
        return None
    inputs = {name: samples([trial.inputs[name] for trial in trials]) for name in failed.inputs}
    for product, words in _products(inputs, torch.ones_like(got)):
        if factor := _simple_number(got / want / product):
            return Finding(
                "wrong_factor", f"In every case, your {label} is {_times(factor, words)} times the right one."
            )
        if term := _simple_number((got - want) / product):
            side = "large" if term > 0 else "small"
            return Finding("wrong_term", f"In every case, your {label} is too {side} by {_times(abs(term), words)}.")
    return None


def _products(inputs: dict[str, Tensor], one: Tensor) -> Iterator[tuple[Tensor, str]]:
    """The products and quotients of a few inputs, shortest first, each with how it is written."""
    factors = [(value, f" * {name}") for name, value in inputs.items()]
    factors += [(1 / value, f" / {name}") for name, value in inputs.items()]
    for length in range(MOST_FACTORS + 1):
        for chosen in itertools.combinations_with_replacement(factors, length):
            yield torch.stack([one, *(value for value, _ in chosen)]).prod(0), "".join(words for _, words in chosen)


def _simple_number(values: Tensor) -> Fraction | None:
    """The fraction that they all equal, if it is one that a person would write."""
    first = float(values[0])
    if not 1e-3 <= abs(first) <= 1e3 or not torch.allclose(values, values[0], rtol=1e-7, atol=0):
        return None
    fraction = Fraction(first).limit_denominator(16)
    return fraction if abs(fraction - first) < 1e-7 * abs(first) else None


def _times(number: Fraction, words: str) -> str:
    return "`" + f"{number}{words}".removeprefix("1 * ") + "`"
