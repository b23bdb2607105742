"""Exercises of lesson 11, "The whole block"."""

import random
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks import Epilogue, Launcher, exercise
from coda_mini.course.gemm_cases import CASES, operands, shrink_rows

LESSON = "11_the_whole_block"
EPS = 1e-6

Three = tuple[Tensor, Tensor, Tensor]
Angles = tuple[Tensor, Tensor]


def _damped_inputs(M: int, N: int, K: int) -> dict[str, Any]:
    more = {"residual": torch.randn(M, N).bfloat16(), "weight": (0.5 * torch.randn(N)).bfloat16()}
    return operands(M, N, K) | more | {"alpha": random.choice([0.25, 0.375, 0.5])}


def _started(x: Tensor, gamma: Tensor) -> Three:
    return x, x * gamma, x.square().sum(1)


@exercise("damped-residual", lesson=LESSON, points=2, form=Epilogue(), cases=CASES, inputs=_damped_inputs)
def add_damped(a: Tensor, w: Tensor, residual: Tensor, weight: Tensor, alpha: float) -> Three:
    """Complete the residual of a damped branch"""
    return _started(residual + alpha * (a @ w.T), 1 + weight)


@add_damped.mistake("`weight` is not gamma itself. This model stores gamma's difference from 1.")
def weight_as_gamma(a: Tensor, w: Tensor, residual: Tensor, weight: Tensor, alpha: float) -> Three:
    return add_damped(a, w, residual, weight - 1, alpha)


@add_damped.mistake("The residual was damped too. `alpha` belongs to the GEMM's result alone.")
def residual_damped(a: Tensor, w: Tensor, residual: Tensor, weight: Tensor, alpha: float) -> Three:
    return add_damped(a, w, alpha * residual, weight, alpha)


@add_damped.mistake("That is the sum of the squares of h. The norm measures the row before its weight is applied.")
def squared_h(a: Tensor, w: Tensor, residual: Tensor, weight: Tensor, alpha: float) -> Three:
    x, h, _ = add_damped(a, w, residual, weight, alpha)
    return x, h, h.square().sum(1)


@add_damped.mistake("That is the sum of x itself. A RowSum only adds up the tile that you return, so return x * x.")
def not_squared(a: Tensor, w: Tensor, residual: Tensor, weight: Tensor, alpha: float) -> Three:
    x, h, _ = add_damped(a, w, residual, weight, alpha)
    return x, h, x.sum(1)


def _clipped_inputs(M: int, N: int, K: int, head: int) -> dict[str, Any]:
    angles = 6 * torch.rand(20, head // 2)
    table = torch.stack([angles.cos(), angles.sin()], -1).flatten(1)
    return operands(M, N, K) | {
        "rstd": 0.3 + 2 * torch.rand(M),
        "clip": 1.0,
        "angles": (table, torch.randint(20, (M,))),
    }


def _turn(z: Tensor, angles: Angles) -> Tensor:
    table, positions = angles
    heads = z.reshape(len(z), -1, table.shape[1] // 2, 2)
    turns = torch.view_as_complex(table[positions].reshape(len(z), 1, -1, 2))
    return torch.view_as_real(torch.view_as_complex(heads) * turns).flatten(1)


@exercise(
    "clipped-rope",
    lesson=LESSON,
    points=3,
    form=Epilogue(),
    cases=[{"M": 32, "N": 32, "K": 16, "head": 16}, {"M": 45, "N": 80, "K": 33, "head": 16}],
    inputs=_clipped_inputs,
)
def clipped_rope(a: Tensor, w: Tensor, rstd: Tensor, clip: float, angles: Angles) -> Tensor:
    """Mend the clip of queries and keys"""
    return _turn((a @ w.T * rstd[:, None]).clamp(-clip, clip), angles)


@clipped_rope.mistake(
    "The clip was applied to `acc`, which is not normalised yet, so each row's limit has become clip · rstd. A late "
    "scale can wait through linear steps only."
)
def clipped_before_scale(a: Tensor, w: Tensor, rstd: Tensor, clip: float, angles: Angles) -> Tensor:
    return _turn((a @ w.T).clamp(-clip, clip), angles) * rstd[:, None]


@clipped_rope.mistake(
    "The scale now comes before the clip, but so does the rotation. The model clips each pair and then turns it, so "
    "a turned value may well be larger than `clip`."
)
def clipped_after_turn(a: Tensor, w: Tensor, rstd: Tensor, clip: float, angles: Angles) -> Tensor:
    return _turn(a @ w.T * rstd[:, None], angles).clamp(-clip, clip)


@clipped_rope.mistake("The clip is right now, but each row was scaled by `rstd` again at the end.")
def scaled_twice(a: Tensor, w: Tensor, rstd: Tensor, clip: float, angles: Angles) -> Tensor:
    return clipped_rope(a, w, rstd, clip, angles) * rstd[:, None]


def _post_norm_inputs(M: int, K: int, d: int, ffn: int, tiny_rows: bool = False) -> dict[str, Tensor]:
    a, w_out = operands(M, d, K).values()
    residual, gamma = (3 * torch.randn(M, d)).bfloat16(), (0.5 + torch.rand(d)).bfloat16()
    if tiny_rows:
        shrink_rows(EPS, a, residual)
    weights = {"w_up": operands(M, ffn, d)["w"], "w_down": operands(M, d, ffn)["w"]}
    return {"a": a, "w_out": w_out, "residual": residual, "gamma": gamma} | weights


def _post_norm_bytes(M: int, K: int, d: int, ffn: int) -> float:
    """[M, d] crosses five times: the residual, h out and twice in, and the result. Half of a sixth is for partials."""
    return 2 * (M * K + d * K + d + 2 * d * ffn + 2 * M * ffn + 5.5 * M * d)


def _normed(a: Tensor, w_out: Tensor, residual: Tensor, gamma: Tensor) -> Three:
    """The norm's input, its scale and its output."""
    x = residual + a @ w_out.T
    rstd = (x.square().mean(1, keepdim=True) + EPS).rsqrt()
    return x, rstd, x * rstd * gamma


@exercise(
    "post-norm-block",
    lesson=LESSON,
    points=5,
    form=Launcher(launches=9, own=3, max_bytes=_post_norm_bytes),
    cases=[{"M": 32, "K": 16, "d": 256, "ffn": 32}, {"M": 45, "K": 33, "d": 300, "ffn": 70, "tiny_rows": True}],
    inputs=_post_norm_inputs,
    hints={
        "too_many_bytes": "Store h, and neither x nor the normalised matrix. The third epilogue can rebuild its tile "
        "of the residual from h and the row's scale.",
        "not_yours": "Each of the three GEMMs needs an epilogue that you wrote.",
    },
)
def post_norm_block(a: Tensor, w_out: Tensor, residual: Tensor, gamma: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    """Write a post-norm block"""
    normed = _normed(a, w_out, residual, gamma)[2]
    return normed + (normed @ w_up.T).relu() @ w_down.T


@post_norm_block.mistake("That is the lesson's design, where x goes on. Here it is x's normalised value that is added.")
def pre_norm(a: Tensor, w_out: Tensor, residual: Tensor, gamma: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    x, _, normed = _normed(a, w_out, residual, gamma)
    return x + (normed @ w_up.T).relu() @ w_down.T


@post_norm_block.mistake("The third epilogue added h as it was stored. h is still waiting for its row's scale.")
def h_not_scaled(a: Tensor, w_out: Tensor, residual: Tensor, gamma: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    x, _, normed = _normed(a, w_out, residual, gamma)
    return x * gamma + (normed @ w_up.T).relu() @ w_down.T


@post_norm_block.mistake("The third GEMM's own result was scaled too. y has had its scale already, and only h has not.")
def both_scaled(a: Tensor, w_out: Tensor, residual: Tensor, gamma: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    _, rstd, normed = _normed(a, w_out, residual, gamma)
    return normed + rstd * ((normed @ w_up.T).relu() @ w_down.T)


@exercise(
    "block-break-even",
    lesson=LESSON,
    points=2,
    cases=[{"d": 2048, "ffn": 8192, "qkv": 3072}, {"d": 576, "ffn": 1536, "qkv": 960}],
    tolerance=0.005,
)
def break_even_tokens(d: int, ffn: int, qkv: int) -> float:
    """Estimate the tokens at which fusion saves as much as the weights cost"""
    return d * (d + 3 * ffn + qkv) / (2 * (2 * d + 2 * ffn + qkv))


@break_even_tokens.mistake("That is twice too many. An unfused result crosses twice: it is written, and then read.")
def one_crossing(d: int, ffn: int, qkv: int) -> float:
    return 2 * break_even_tokens(d, ffn, qkv)


@break_even_tokens.mistake("SwiGLU's output is `ffn` wide, but the GEMM before it makes a gate and an up for each.")
def no_gate(d: int, ffn: int, qkv: int) -> float:
    return d * (d + 2 * ffn + qkv) / (2 * (2 * d + ffn + qkv))


@break_even_tokens.mistake(
    "The saving is right, but a weight of ffn · d numbers is missing. The gate, the up and the down GEMM each have one."
)
def weight_missing(d: int, ffn: int, qkv: int) -> float:
    return d * (d + 2 * ffn + qkv) / (2 * (2 * d + 2 * ffn + qkv))
