"""Exercises of lesson 13, "Backward, in kernels"."""

import random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.course.checks import Epilogue, Launcher, exercise
from coda_mini.course.exercises.l12_backward_on_paper import gradient
from coda_mini.course.gemm_cases import CASES, operands

LESSON = "13_backward_in_kernels"

Two = tuple[Tensor, Tensor]
Three = tuple[Tensor, Tensor, Tensor]


def _with_statistic(z: Tensor, d_gate: Tensor, d_up: Tensor) -> Two:
    dz = torch.stack([d_gate, d_up], -1).flatten(1)
    return dz, (z * dz).sum(1)


@exercise(
    "reglu-backward",
    lesson=LESSON,
    points=3,
    form=Epilogue(),
    cases=CASES,
    inputs=lambda M, N, K: operands(M, N, K) | {"z": torch.randn(M, 2 * N).bfloat16()},
)
def reglu_backward(a: Tensor, w: Tensor, z: Tensor) -> Two:
    """Complete ReGLU's backward epilogue"""
    dz = gradient(lambda z: z[:, 0::2].relu() * z[:, 1::2], z, a @ w.T)
    return dz, (z * dz).sum(1)


@reglu_backward.mistake("The ups have a gradient even where the gate is shut. `up` was multiplied by relu(gate).")
def shut_gate_passes(a: Tensor, w: Tensor, z: Tensor) -> Two:
    return _with_statistic(z, reglu_backward(a, w, z)[0][:, 0::2], a @ w.T * z[:, 0::2])


@reglu_backward.mistake("The gate's gradient has ReLU's value in it. The chain rule wants ReLU's slope: 1 or 0.")
def value_for_slope(a: Tensor, w: Tensor, z: Tensor) -> Two:
    d_up = a @ w.T * z[:, 0::2].relu()
    return _with_statistic(z, d_up * z[:, 1::2], d_up)


@reglu_backward.mistake("Those are the slopes of y alone. The chain rule multiplies each by the gradient of y, `dy`.")
def slopes_alone(z: Tensor) -> Two:
    return _with_statistic(z, (z[:, 0::2] > 0) * z[:, 1::2], z[:, 0::2].relu())


@reglu_backward.mistake(
    "dz is right, and s is half what it should be. z · dz has a term for the gate and one for the up."
)
def half_the_statistic(a: Tensor, w: Tensor, z: Tensor) -> Two:
    dz, s = reglu_backward(a, w, z)
    return dz, s / 2


def _layer_scale_inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    d_residual, branch = torch.randn(2, M, N).bfloat16()
    return operands(M, N, K) | {"d_residual": d_residual, "branch": branch, "scale": torch.rand(N).bfloat16()}


@exercise("layer-scale-backward", lesson=LESSON, points=3, form=Epilogue(), cases=CASES, inputs=_layer_scale_inputs)
def layer_scale_backward(a: Tensor, w: Tensor, d_residual: Tensor, branch: Tensor, scale: Tensor) -> Three:
    """Mend the gradient of a layer scale"""
    dx = a @ w.T + d_residual
    return dx, gradient(lambda branch: branch * scale, branch, dx), gradient(lambda scale: branch * scale, scale, dx)


@layer_scale_backward.mistake(
    "The gradient of `scale` counts only the path through the next GEMM. x also goes on as the residual, and `scale` "
    "has a part in that too."
)
def one_path(a: Tensor, w: Tensor, d_residual: Tensor, branch: Tensor, scale: Tensor) -> Three:
    dx, d_branch, _ = layer_scale_backward(a, w, d_residual, branch, scale)
    return dx, d_branch, (a @ w.T * branch).sum(0)


@layer_scale_backward.mistake(
    "The gradient of `scale` has `scale` itself in it. In branch * scale, each factor's rate is the other factor."
)
def scale_in_its_own_gradient(a: Tensor, w: Tensor, d_residual: Tensor, branch: Tensor, scale: Tensor) -> Three:
    dx, d_branch, d_scale = layer_scale_backward(a, w, d_residual, branch, scale)
    return dx, d_branch, d_scale * scale


def _cosine_inputs(M: int, d: int, N: int) -> dict[str, Any]:
    classes, d_logits, scale = F.normalize(torch.randn(N, d)).bfloat16(), torch.randn(M, N), random.randint(10, 30)
    # Each embedding leans towards its gradient, so that the correction is a large part of the answer.
    e = (torch.randn(M, d) + 2 * d_logits @ classes.float()).bfloat16()
    r = 1 / e.float().norm(dim=1)
    logits = (scale * (e * r[:, None]) @ classes.float().T).bfloat16()
    return {"d_logits": d_logits.bfloat16(), "logits": logits, "e": e, "r": r, "classes": classes, "scale": scale}


def _cosine_bytes(M: int, d: int, N: int) -> float:
    """e and the result, with half as much as one of them to spare, and room for a few passes over the logits."""
    return 2 * (2.5 * M * d + N * d + 4 * M * N)


def _parts(d_logits: Tensor, e: Tensor, r: Tensor, classes: Tensor, scale: float) -> Two:
    """The direct path, and the correction that is subtracted from it."""
    direct = scale * d_logits @ classes * r[:, None]
    return direct, direct - cosine_backward(d_logits, e, classes, scale)


@exercise(
    "cosine-backward",
    lesson=LESSON,
    points=5,
    form=Launcher(launches=8, own=2, max_bytes=_cosine_bytes),
    cases=[{"M": 32, "d": 256, "N": 32}, {"M": 45, "d": 300, "N": 21}],
    inputs=_cosine_inputs,
    hints={
        "too_many_bytes": "The gradient of `unit` should never be stored. Take s from `logits` and `d_logits` first, "
        "and then the GEMM's epilogue can finish the job.",
        "not_yours": "Write two epilogues: one with a RowSum for s, run by `.apply`, and one for the GEMM.",
    },
)
def cosine_backward(d_logits: Tensor, e: Tensor, classes: Tensor, scale: float) -> Tensor:
    """Write the gradient of a cosine classifier"""
    return gradient(lambda e: scale * F.normalize(e) @ classes.T, e, d_logits)


@cosine_backward.mistake(
    "The correction is missing, or far too small. r depends on e, so there is a term with s. And this norm takes a sum "
    "where RMSNorm takes a mean, so s is not divided by d."
)
def correction_lost(d_logits: Tensor, e: Tensor, r: Tensor, classes: Tensor, scale: float, d: int) -> Tensor:
    direct, correction = _parts(d_logits, e, r, classes, scale)
    return direct - correction / d


@cosine_backward.mistake(
    "The correction is `scale` times too large. `logits` has the scale in it, so s has it already."
)
def scaled_twice(d_logits: Tensor, e: Tensor, r: Tensor, classes: Tensor, scale: float) -> Tensor:
    direct, correction = _parts(d_logits, e, r, classes, scale)
    return direct - correction * scale


@cosine_backward.mistake("The accumulator is d_logits @ classes. The gradient of `unit` is `scale` times that.")
def accumulator_not_scaled(d_logits: Tensor, e: Tensor, r: Tensor, classes: Tensor, scale: float) -> Tensor:
    direct, correction = _parts(d_logits, e, r, classes, scale)
    return direct / scale - correction
