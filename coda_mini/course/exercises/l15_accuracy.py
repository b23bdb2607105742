"""Exercises of lesson 15, "Faster, and still right?"."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.course.checks import Epilogue, Launcher, Value, exercise
from coda_mini.course.gemm_cases import operands

LESSON = "15_faster_and_still_right"


def _results(M: int, N: int, size: float) -> dict[str, Tensor]:
    truth = size * torch.randn(M, N, dtype=torch.float64)
    truth[M // 2] /= 50
    got = truth.half()
    got[M // 2] *= 1.25
    return {"got": got, "truth": truth}


@exercise(
    "worst-token",
    lesson=LESSON,
    points=2,
    cases=[{"M": 16, "N": 16, "size": 1.0}, {"M": 7, "N": 90, "size": 3000.0}],
    inputs=_results,
    tolerance=2e-3,
)
def worst_token(got: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Find the token that the average hides"""
    errors = (got - truth).norm(dim=1) / truth.norm(dim=1)
    return errors.argmax(), errors.max()


@worst_token.mistake("That is the size of a row's error. Divide it by the size of that row of `truth`.")
def absolute_error(got: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    errors = (got - truth).norm(dim=1)
    return errors.argmax(), errors.max()


@worst_token.mistake("You divided by the size of all of `truth`, so a quiet token still hides. Use its own row's.")
def one_denominator(got: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    return absolute_error(got / truth.norm(), truth / truth.norm())


@worst_token.mistake("That is the worst feature. A token is a row, so its norm is taken along dim=1.")
def worst_feature(got: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    return worst_token(got.T, truth.T)


@worst_token.mistake("You divided by the size of `got`. The yardstick must not depend on the kernel: use `truth`.")
def divided_by_got(got: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    return worst_token(truth, got)


_STORED_DIGITS = {"bf16": 7, "fp16": 10, "fp32": 23}


@exercise("stalled-count", lesson=LESSON, points=2, form=Value())
def stalls_at() -> dict[str, int]:
    """Predict where a count stops growing"""
    return {name: 2 ** (digits + 1) for name, digits in _STORED_DIGITS.items()}


@stalls_at.mistake("From there on the gaps are 1, and adding 1 is still exact. Go on to where they become 2.")
def gaps_of_one() -> dict[str, int]:
    return {name: total // 2 for name, total in stalls_at().items()}


@stalls_at.mistake("The count never gets that far. It is stuck as soon as total + 1 falls between two floats.")
def gaps_of_four() -> dict[str, int]:
    return {name: total * 2 for name, total in stalls_at().items()}


def _softplus_inputs(M: int, N: int, K: int, reach: int) -> dict[str, Tensor]:
    bias = torch.randn(N) + reach * (torch.arange(N) % 3 - 1)
    return operands(M, N, K) | {"bias": bias.bfloat16()}


def _exp_in_fp32(z: Tensor) -> Tensor:
    return z.exp().where(z < math.log(torch.finfo(torch.float32).max), torch.inf)


@exercise(
    "softplus-overflow",
    lesson=LESSON,
    points=3,
    form=Epilogue(),
    cases=[{"M": 32, "N": 32, "K": 16, "reach": 0}, {"M": 45, "N": 70, "K": 33, "reach": 200}],
    inputs=_softplus_inputs,
    hints={
        "nan": "Some z is near ±200 here, and exp(200) is infinite in fp32. Give exp nothing positive, and never "
        "take the logarithm of something that may have rounded to 0."
    },
)
def softplus(a: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """Mend an activation that overflows"""
    return F.softplus(a @ w.T + bias)


@softplus.mistake(
    "The outputs are infinite wherever z is above 88, where exp(z) passes the largest fp32. The logarithm would have "
    "brought it back, but comes too late. Take the large factor out of 1 + exp(z) first."
)
def exp_overflows(a: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return _exp_in_fp32(a @ w.T + bias).log1p()


@softplus.mistake(
    "Large z is right now, but very negative z is infinite: there it is exp(-z) that overflows. Which factor you take "
    "out must depend on the sign of z."
)
def other_side_overflows(a: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    z = a @ w.T + bias
    return z + _exp_in_fp32(-z).log1p()


@softplus.mistake("That is right for negative z only. For positive z you took out exp(z): add its logarithm back.")
def factor_dropped(a: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return F.softplus(-(a @ w.T + bias).abs())


def _batch_inputs(M: int, N: int, K: int, mean: int) -> dict[str, Tensor]:
    a, w = torch.randn(M, K), torch.randn(N, K) / K**0.5
    a[:, -1], w[:, -1] = 1, mean * (1 + torch.rand(N))
    return {"a": a, "w": w, "running_mean": w[:, -1] + 0.5 * torch.randn(N)}


@exercise(
    "batch-statistics",
    lesson=LESSON,
    points=4,
    form=Launcher(launches=16, max_bytes=lambda a, w, M, N: a.nbytes + w.nbytes + 4 * N * (M + 60)),
    cases=[
        {"M": 128, "N": 128, "K": 16, "mean": 1},
        {"M": 200, "N": 70, "K": 33, "mean": 1},
        {"M": 150, "N": 48, "K": 16, "mean": 1000},
    ],
    inputs=_batch_inputs,
    tolerance=1e-3,
    hints={
        "too_many_bytes": "y may be written once, and never read. Let the epilogue return two ColSums beside it.",
        **dict.fromkeys(
            ["", "low_precision"],
            "If only the case with a mean of 1,000 fails, the variance has cancelled: near 1,000² the gaps of fp32 "
            "are about 0.1. Subtract `running_mean` inside the epilogue, before you square.",
        ),
    },
)
def batch_statistics(a: Tensor, w: Tensor, running_mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Write BatchNorm's statistics"""
    y = a @ w.T
    return y, y.mean(0), y.var(0, correction=0)


@batch_statistics.mistake("That is the mean of y - running_mean. The variance ignores a shift, but the mean does not.")
def shift_not_restored(a: Tensor, w: Tensor, running_mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, variance = batch_statistics(a, w, running_mean)
    return y, mean - running_mean, variance


@batch_statistics.mistake(
    "That is the mean squared distance from the guess. The guess is not exact: subtract the square of its miss."
)
def guess_trusted(a: Tensor, w: Tensor, running_mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, variance = batch_statistics(a, w, running_mean)
    return y, mean, variance + (mean - running_mean) ** 2


@batch_statistics.mistake("The statistics are right, but you stored the shifted y. Shift only what is summed.")
def shifted_output(a: Tensor, w: Tensor, running_mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, variance = batch_statistics(a, w, running_mean)
    return y - running_mean, mean, variance
