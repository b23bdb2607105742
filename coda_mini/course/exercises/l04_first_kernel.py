"""Exercises of lesson 04, "Your first kernel"."""

import math
import random
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks import Kernel, Launcher, exercise

LESSON = "04_your_first_kernel"


def _row_tile(d: int) -> int:
    return 1 << (d - 1).bit_length()


def _padded(x: Tensor) -> Tensor:
    """The rows as a program holds them after a masked load with `other=0.0`."""
    return torch.nn.functional.pad(x, (0, _row_tile(x.shape[1]) - x.shape[1]))


def _launch_blend(kernel: Any, x: Tensor, y: Tensor, t: float, n: int, TILE: int) -> Tensor:
    out = torch.empty_like(x)
    kernel[(math.ceil(n / TILE),)](x, y, out, t, n, TILE)
    return out


@exercise(
    "blend-vectors",
    lesson=LESSON,
    points=2,
    form=Kernel(_launch_blend),
    cases=[{"n": 64, "TILE": 16}, {"n": 50, "TILE": 16}, {"n": 1, "TILE": 8}, {"n": 1001, "TILE": 128}],
    inputs=lambda n: {"x": torch.randn(n), "y": torch.randn(n), "t": random.randint(10, 40) / 100},
    hints={
        "unwritten": "Only `tl.store` writes to `out`: a kernel returns nothing. If you do store, some elements belong "
        "to no program. Program p owns the TILE elements that start at p * TILE, and the mask must be true for every "
        "offset below n.",
    },
)
def blend_kernel(x: Tensor, y: Tensor, t: float) -> Tensor:
    """Blend two vectors"""
    return (1 - t) * x + t * y


@blend_kernel.mistake("The two weights have changed places. At t = 0 the result should be x, and yours would be y.")
def weights_swapped(x: Tensor, y: Tensor, t: float) -> Tensor:
    return t * x + (1 - t) * y


@blend_kernel.mistake("This is x + t * y. The two weights should add up to 1, so x needs one too.")
def x_unweighted(x: Tensor, y: Tensor, t: float) -> Tensor:
    return x + t * y


@blend_kernel.mistake("The result is x itself. Does the second load go through y_ptr, and is the blend what you store?")
def x_alone(x: Tensor) -> Tensor:
    return x


def _standardize_inputs(M: int, d: int, mean: int = 2, dtype: torch.dtype = torch.float32) -> dict[str, Any]:
    return {"x": (torch.randn(M, d) + mean + torch.rand(M, 1)).to(dtype), "eps": 1e-3}


def _launch_standardize(kernel: Any, x: Tensor, eps: float, M: int, d: int) -> Tensor:
    out = torch.empty_like(x)
    kernel[(M,)](x, out, d, eps, _row_tile(d))
    return out


@exercise(
    "standardize-rows",
    lesson=LESSON,
    points=3,
    form=Kernel(_launch_standardize),
    cases=[
        {"M": 4, "d": 16},
        {"M": 4, "d": 12},
        {"M": 1, "d": 33},
        {"M": 7, "d": 200, "mean": 60, "dtype": torch.bfloat16},  # a sum in bf16 loses this mean's last digits
    ],
    inputs=_standardize_inputs,
    hints={
        "row_factor": "Each row is centred rightly and then scaled wrongly, so the fault is in the variance. "
        "It must be the mean of exactly d squares, with eps added before the root.",
    },
)
def standardize_kernel(x: Tensor, eps: float) -> Tensor:
    """Mend a kernel that standardizes rows"""
    return (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + eps).sqrt()


def _standardize_with(x: Tensor, eps: float, mean: Tensor, summed: Tensor, count: int) -> Tensor:
    return (x - mean) / ((summed - mean).square().sum(1, keepdim=True) / count + eps).sqrt()


@standardize_kernel.mistake(
    "The variance is too large, and only when d is not a power of two, so look at the elements past the end of the "
    "row. They are loaded as 0, which is harmless to the mean. What do they hold once the mean has been subtracted?"
)
def padding_in_variance(x: Tensor, eps: float, d: int) -> Tensor:
    return _standardize_with(x, eps, x.mean(1, keepdim=True), _padded(x), d)


@standardize_kernel.mistake(
    "Dividing by TILE does not undo the spare elements: each still adds mean² to the sum. A row has d values, so "
    "divide by d, and make the spare elements add nothing."
)
def variance_over_tile(x: Tensor, eps: float, d: int) -> Tensor:
    return _standardize_with(x, eps, x.mean(1, keepdim=True), _padded(x), _row_tile(d))


@standardize_kernel.mistake(
    "You have standardized the whole tile, spare zeros and all. The mean and the variance are those of the row's "
    "d values, so both sums must leave the spare elements out, and both are divided by d."
)
def statistics_of_tile(x: Tensor, eps: float, d: int) -> Tensor:
    return standardize_kernel(_padded(x), eps)[:, :d]


@standardize_kernel.mistake("The sum of squares is right now, but it is divided by TILE. Only d of the elements count.")
def right_sum_over_tile(x: Tensor, eps: float, d: int) -> Tensor:
    return _standardize_with(x, eps, x.mean(1, keepdim=True), x, _row_tile(d))


@standardize_kernel.mistake("The variance is divided by d - 1. Here it is the plain mean of the squares: divide by d.")
def sample_variance(x: Tensor, eps: float, d: int) -> Tensor:
    return _standardize_with(x, eps, x.mean(1, keepdim=True), x, d - 1)


@exercise(
    "softmax-rows",
    lesson=LESSON,
    points=4,
    form=Launcher(max_bytes=lambda x: 2 * x.nbytes),
    cases=[
        {"M": 4, "d": 16},
        {"M": 5, "d": 12},
        {"M": 3, "d": 24, "mean": 200},
        {"M": 3, "d": 24, "mean": -200},
        {"M": 1, "d": 1500},
        {"M": 6, "d": 100, "dtype": torch.bfloat16},
    ],
    inputs=lambda M, d, mean=0, dtype=torch.float32: {"x": (torch.randn(M, d) + mean).to(dtype)},
    hints={
        "row_factor": "Each row is right but for one factor, so the fault is in its sum. It must cover exactly the "
        "row's d values: the tile must be at least d wide, and the elements past the end must add 0.",
        **dict.fromkeys(
            ["unwritten", "one_tile", "edge_tile"],
            "Part of the output was missed. Launch one program for each row, let tl.program_id(0) choose the row for "
            "the load and for the store, and make the tile at least d wide, with `triton.next_power_of_2(d)`.",
        ),
    },
)
def softmax(x: Tensor) -> Tensor:
    """Write a fused softmax"""
    return x.softmax(1)


@softmax.mistake(
    "The elements past the end of the row are taking part, as zeros, and exp(0) is 1. "
    "Which value for `other=` loses every max and has an exp of 0?"
)
def padding_counts(x: Tensor, d: int) -> Tensor:
    return _padded(x).softmax(1)[:, :d]


@softmax.mistake(
    "exp overflowed: exp(200) is far beyond fp32, and inf / inf is NaN. Subtract the row's largest value first. "
    "That scales the top and the bottom of the fraction alike, so the result does not change."
)
def no_max(x: Tensor) -> Tensor:
    return x.float().exp() / x.float().exp().sum(1, keepdim=True)


@softmax.mistake(
    "Your sum leaves out the elements past the end of the row, but your max does not. Here every real value is near "
    "-200, so a spare 0 wins the max, every exp underflows to 0, and 0 / 0 is NaN. Load those elements as -inf."
)
def padding_wins_max(x: Tensor) -> Tensor:
    e = (x - _padded(x).amax(1, keepdim=True)).float().exp()
    return e / e.sum(1, keepdim=True)


@softmax.mistake("These are the exponentials, not yet divided by their sum. Each row should add up to 1.")
def not_normalized(x: Tensor) -> Tensor:
    return (x - x.amax(1, keepdim=True)).exp()


@exercise(
    "softmax-saving",
    lesson=LESSON,
    points=2,
    cases=[
        {"M": 16_384, "d": 2048, "element_size": 2, "bandwidth": 3e12},
        {"M": 1000, "d": 50_257, "element_size": 4, "bandwidth": 3e11},
        {"M": 4097, "d": 8192, "element_size": 2, "bandwidth": 1e12},
    ],
    inputs=lambda M, d, element_size, bandwidth: {
        "M": M,
        "d": d,
        "element_size": element_size,
        "bandwidth": bandwidth * random.randint(8, 12) / 10,
    },
    tolerance=0.01,  # so that counting the small [M, 1] tensors too is just as right
    hints={"wrong_order": "Return the five-launch time first, and the fused time second."},
)
def softmax_seconds(M: int, d: int, element_size: int, bandwidth: float) -> tuple[float, float]:
    """Estimate what fusing softmax saves"""
    crossing = M * d * element_size / bandwidth
    return 8 * crossing, 2 * crossing


def _crossings(unfused: float, fused: float, case: dict[str, Any]) -> tuple[float, float]:
    crossing = softmax_seconds(**case)[1] / 2
    return unfused * crossing, fused * crossing


@softmax_seconds.mistake(
    "You have counted a whole [M, d] tensor in and out of all five lines. Two of them, `amax` and `sum`, write just "
    "one number a row."
)
def reductions_write_everything(**case: Any) -> tuple[float, float]:
    return _crossings(10, 2, case)


@softmax_seconds.mistake("You have counted the reads alone. A write crosses the same wires, and takes as long.")
def reads_only(**case: Any) -> tuple[float, float]:
    return _crossings(5, 1, case)


@softmax_seconds.mistake(
    "The fused time is right. For the other, go line by line: `amax` and `sum` write little, but each must still "
    "read a whole [M, d] tensor."
)
def reductions_are_free(**case: Any) -> tuple[float, float]:
    return _crossings(6, 2, case)


@softmax_seconds.mistake(
    "The fused time is right. For the other, each of the five lines reads an [M, d] tensor, and some also write one. "
    "Count both."
)
def one_crossing_a_line(**case: Any) -> tuple[float, float]:
    return _crossings(5, 2, case)


@softmax_seconds.mistake("You have counted elements. Bandwidth is in bytes a second, so multiply by `element_size`.")
def elements_not_bytes(**case: Any) -> tuple[float, float]:
    return softmax_seconds(**case | {"element_size": 1})
