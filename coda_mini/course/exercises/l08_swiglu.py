"""Exercises of lesson 08, "SwiGLU"."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.course.checks import Epilogue, Kernel, Launcher, exercise
from coda_mini.course.checks.answer_run import Run
from coda_mini.course.checks.call_arguments import Named
from coda_mini.course.gemm_cases import TILE, operands, run_raw

LESSON = "08_swiglu"
CASES = [{"M": 32, "N": 64, "K": 16}, {"M": 64, "N": 96, "K": 48}, {"M": 45, "N": 70, "K": 33}]


def neighbours(z: Tensor) -> tuple[Tensor, Tensor]:
    """The even columns, and the odd ones."""
    return z[..., 0::2], z[..., 1::2]


class _HalfWidth(Kernel):
    def tile(self, run: Run, case: Named, output: Tensor) -> tuple[int, int]:
        return TILE, TILE // 2


def _launch_reglu(epilogue: Any, a: Tensor, w: Tensor, M: int, N: int) -> Tensor:
    out = a.new_empty(M, N // 2)
    run_raw(epilogue, a, w, out)
    return out


@exercise(
    "reglu-pairs",
    lesson=LESSON,
    points=2,
    form=_HalfWidth(_launch_reglu),
    cases=CASES,
    inputs=operands,
    hints=dict.fromkeys(
        ["unwritten", "one_tile", "edge_tile", "out_of_bounds"],
        "Check the store. The output is [M, N // 2], so that is the width to give store_tile. A tile holds HALF "
        "pairs, so the tile in position `slot` across writes the columns slot * HALF + tl.arange(0, HALF).",
    ),
)
def raw_reglu(a: Tensor, w: Tensor) -> Tensor:
    """Complete ReGLU"""
    gate, up = neighbours(a @ w.T)
    return gate.relu() * up


@raw_reglu.mistake("The ReLU is on the up. tl.split gives the even columns first, and those are the gates.")
def up_as_gate(a: Tensor, w: Tensor) -> Tensor:
    gate, up = neighbours(a @ w.T)
    return up.relu() * gate


@raw_reglu.mistake("The ReLU is on the product, so no output is negative. It belongs on the gate alone.")
def relu_of_product(a: Tensor, w: Tensor) -> Tensor:
    gate, up = neighbours(a @ w.T)
    return (gate * up).relu()


@raw_reglu.mistake(
    "You paired the left half of each tile with its right half. Partners are neighbours, so the axis of length 2 "
    "must be the last in the reshape: [rows, HALF, 2]."
)
def halves_of_tile(a: Tensor, w: Tensor) -> Tensor:
    halves = [tile.chunk(2, 1) for tile in (a @ w.T).split(TILE, 1)]
    return torch.cat([gate.relu() * up for gate, up in halves], 1)


def _geglu_inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    return operands(M, N, K) | {"rstd": 0.3 + 2 * torch.rand(M), "bias": torch.randn(N)}


def _geglu(z: Tensor) -> Tensor:
    gate, up = neighbours(z)
    return F.gelu(gate) * up


@exercise("geglu-bias", lesson=LESSON, points=3, form=Epilogue(), cases=CASES, inputs=_geglu_inputs)
def geglu(a: Tensor, w: Tensor, rstd: Tensor, bias: Tensor) -> Tensor:
    """Mend GeGLU with biases"""
    return _geglu((rstd[:, None] * a) @ w.T + bias)


@geglu.mistake(
    "The biases were multiplied by rstd. That scale belongs to the layer's input, and was only put off past the "
    "GEMM's sum. Is the bias a part of that sum?"
)
def bias_scaled(a: Tensor, w: Tensor, rstd: Tensor, bias: Tensor) -> Tensor:
    return _geglu(rstd[:, None] * (a @ w.T + bias))


@geglu.mistake("The gate is now right, but the up's bias is still multiplied by rstd. Both come from the same layer.")
def up_bias_scaled(a: Tensor, w: Tensor, rstd: Tensor, bias: Tensor) -> Tensor:
    gate, up = neighbours(rstd[:, None] * (a @ w.T))
    return F.gelu(gate + bias[0::2]) * (up + rstd[:, None] * bias[1::2])


@geglu.mistake("rstd now comes after the GELU, which it cannot cross. Apply it to both halves of `acc`, first of all.")
def scaled_after_activation(a: Tensor, w: Tensor, rstd: Tensor, bias: Tensor) -> Tensor:
    return rstd[:, None] * _geglu(a @ w.T + bias)


def _spectrum_inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    angles = torch.rand(N, 1) * math.pi * torch.arange(K)
    return {"frames": torch.randn(M, K).bfloat16(), "w_cos": angles.cos().bfloat16(), "w_sin": angles.sin().bfloat16()}


def _spectrum_bytes(frames: Tensor, w_cos: Tensor, M: int, N: int) -> int:
    """Room to copy both weights twice over and to store the result in fp32, but not to store the product."""
    return frames.nbytes + 10 * w_cos.nbytes + 4 * M * N


def _log_power(real: Tensor, imaginary: Tensor) -> Tensor:
    return (real**2 + imaginary**2).log1p()


_ONE_GEMM = (
    "Only the result may be stored. Interleave the rows of w_cos and w_sin, and run one GEMM whose epilogue takes "
    "`acc: Pair`."
)


@exercise(
    "power-spectrogram",
    lesson=LESSON,
    points=4,
    form=Launcher(launches=4, max_bytes=_spectrum_bytes),
    cases=[{"M": 128, "N": 32, "K": 16}, {"M": 150, "N": 75, "K": 20}, {"M": 160, "N": 48, "K": 32}],
    inputs=_spectrum_inputs,
    hints=dict.fromkeys(["too_many_bytes", "not_fused", "not_yours"], _ONE_GEMM),
)
def spectrogram(frames: Tensor, w_cos: Tensor, w_sin: Tensor) -> Tensor:
    """Write a spectrogram"""
    return _log_power(frames @ w_cos.T, frames @ w_sin.T)


@spectrogram.mistake(
    "The weights are stacked one above the other, so the epilogue paired each cosine with the next cosine. Their "
    "rows must alternate: torch.stack along dim=1, then flatten."
)
def weights_stacked(frames: Tensor, w_cos: Tensor, w_sin: Tensor) -> Tensor:
    return _log_power(*neighbours(frames @ torch.cat([w_cos, w_sin]).T))


@spectrogram.mistake("The pairs meet as they should, but you squared their sum. Square each part, and then add.")
def square_of_sum(frames: Tensor, w_cos: Tensor, w_sin: Tensor) -> Tensor:
    return (frames @ (w_cos + w_sin).T).square().log1p()


@spectrogram.mistake("That is the power itself. The epilogue can take log(1 + power) too, with `coda.log`.")
def no_logarithm(frames: Tensor, w_cos: Tensor, w_sin: Tensor) -> Tensor:
    return spectrogram(frames, w_cos, w_sin).expm1()


@exercise(
    "groups-cut",
    lesson=LESSON,
    points=3,
    cases=[
        {"size": size, "TILE_N": width}
        for size, width in [(3, 8), (5, 32), (6, 16), (96, 128), (80, 256), (2, 128), (64, 64), (9, 24)]
    ],
)
def share_cut(size: int, TILE_N: int) -> float:
    """Derive the share of groups that tiles cut"""
    return (size - math.gcd(size, TILE_N)) / TILE_N


@share_cut.mistake("That counts a cut at every edge of a tile. Some edges fall between two groups, and cut nothing.")
def every_edge_cuts(size: int, TILE_N: int) -> float:
    return size / TILE_N


@share_cut.mistake(
    "That is right when the two numbers share no factor. When they do, the pattern repeats sooner: after their least "
    "common multiple, and not their product."
)
def no_common_factor(size: int, TILE_N: int) -> float:
    return (size - 1) / TILE_N


@share_cut.mistake("That is the share of the tiles' edges that cut a group. Divide the cuts by the number of groups.")
def share_of_edges(size: int, TILE_N: int) -> float:
    return 1 - math.gcd(size, TILE_N) / size
