"""Exercises of lesson 12, "Backward, on paper"."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks import Formula, exercise

LESSON = "12_backward_on_paper"


def gradient(function: Callable[[Tensor], Tensor], x: Tensor, dy: Tensor) -> Tensor:
    """Autograd's gradient of x, given that of `function(x)`."""
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(function(leaf), leaf, dy)[0]


def _randn(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64)


def _mean_abs_inputs(M: int, d: int) -> dict[str, Any]:
    g, x = _randn(M, d), 3 * _randn(M, d)
    r = 1 / x.abs().mean(1, keepdim=True)
    return {"g": g, "x": x, "x_hat": x * r, "r": r, "s": (g * x * r).sum(1, keepdim=True), "d": d}


@exercise(
    "mean-abs-backward",
    lesson=LESSON,
    points=3,
    form=Formula(),
    cases=[{"M": 4, "d": 4}, {"M": 3, "d": 50}],
    inputs=_mean_abs_inputs,
)
def mean_abs_dx(g: Tensor, x: Tensor) -> Tensor:
    """Derive the gradient of a norm with no squares"""
    return gradient(lambda x: x / x.abs().mean(1, keepdim=True), x, g)


@mean_abs_dx.mistake("That is the direct path alone. x also feeds r, and r feeds every entry of x̂.")
def constant_scale(g: Tensor, r: Tensor) -> Tensor:
    return g * r


@mean_abs_dx.mistake("That is RMSNorm's gradient. Its x̂ came from the slope of x². What is the slope of |x|?")
def slope_of_a_square(g: Tensor, x_hat: Tensor, r: Tensor, s: Tensor, d: int) -> Tensor:
    return r * (g - x_hat * s / d)


@mean_abs_dx.mistake("The correction is d times too large. r comes from a mean, so each |x| has a share of 1/d in it.")
def whole_share(g: Tensor, x: Tensor, r: Tensor, s: Tensor) -> Tensor:
    return r * (g - x.sign() * s)


@mean_abs_dx.mistake("The correction has one r too many. s is a sum of g · x̂, so Σ g · x is s / r, and not s.")
def extra_scale(g: Tensor, x: Tensor, r: Tensor, s: Tensor, d: int) -> Tensor:
    return r * (g - r * x.sign() * s / d)


def _cap(z: Tensor, cap: float) -> Tensor:
    return cap * torch.tanh(z / cap)


@exercise(
    "capped-statistic",
    lesson=LESSON,
    points=2,
    cases=[{"M": 8, "N": 8}, {"M": 11, "N": 37}],
    inputs=lambda M, N: {"z": 4 * _randn(M, N), "dy": _randn(M, N), "bias": _randn(N), "cap": 5.0},
)
def capped_backward(z: Tensor, dy: Tensor, bias: Tensor, cap: float) -> tuple[Tensor, Tensor]:
    """Mend the row statistic of capped logits"""
    # s is the rate at which the loss changes as a row of the GEMM's result is stretched.
    s = gradient(lambda stretch: _cap(stretch[:, None] * (z - bias) + bias, cap), z.new_ones(len(z)), dy)
    return gradient(lambda z: _cap(z, cap), z, dy), s


@capped_backward.mistake(
    "s is y · dy. That stands in for the GEMM's own dot product only if y grows in step with the GEMM's result, and "
    "a capped value does not. Go back to before the tanh."
)
def after_the_cap(z: Tensor, dy: Tensor, bias: Tensor, cap: float) -> tuple[Tensor, Tensor]:
    return capped_backward(z, dy, bias, cap)[0], (_cap(z, cap) * dy).sum(1)


@capped_backward.mistake("The cap is dealt with. But part of z did not come from the GEMM, and is still in your sum.")
def bias_left_in(z: Tensor, dy: Tensor, bias: Tensor, cap: float) -> tuple[Tensor, Tensor]:
    dz = capped_backward(z, dy, bias, cap)[0]
    return dz, (z * dz).sum(1)


@capped_backward.mistake("z − bias is the right value, but dy is not its gradient. A value goes with its own gradient.")
def gradient_of_another(z: Tensor, dy: Tensor, bias: Tensor, cap: float) -> tuple[Tensor, Tensor]:
    return capped_backward(z, dy, bias, cap)[0], ((z - bias) * dy).sum(1)


def _attention_inputs(queries: int, keys: int, tile: int, head: int) -> dict[str, Tensor]:
    p, v = _randn(queries, keys).softmax(1), _randn(keys, head)
    return {"p_tile": p[:, :tile].clone(), "v_tile": v[:tile].clone(), "out": p @ v, "d_out": _randn(queries, head)}


@exercise(
    "attention-tile-backward",
    lesson=LESSON,
    points=4,
    cases=[{"queries": 8, "keys": 24, "tile": 8, "head": 8}, {"queries": 5, "keys": 40, "tile": 7, "head": 12}],
    inputs=_attention_inputs,
)
def score_gradients(p_tile: Tensor, v_tile: Tensor, out: Tensor, d_out: Tensor) -> Tensor:
    """Write one tile of attention's backward pass"""
    # All the other keys act as one, with their total weight and their weighted mean value.
    rest = 1 - p_tile.sum(1, keepdim=True)
    others = (out - p_tile @ v_tile) / rest

    def attend(scores: Tensor) -> Tensor:
        p = torch.cat([scores, rest.log()], 1).softmax(1)
        return p[:, :-1] @ v_tile + p[:, -1:] * others

    return gradient(attend, p_tile.log(), d_out)


@score_gradients.mistake(
    "Your sum covers this tile's keys only, and softmax ties every key to every other. `out` was made from all of "
    "them: take the dot product on that side of the GEMM."
)
def summed_over_the_tile(p_tile: Tensor, v_tile: Tensor, d_out: Tensor) -> Tensor:
    dp = d_out @ v_tile.T
    return p_tile * (dp - (p_tile * dp).sum(1, keepdim=True))


@score_gradients.mistake("dp is the wrong way through `v_tile`. The forward GEMM was p @ v, so the way back uses v.T.")
def not_transposed(p_tile: Tensor, v_tile: Tensor, out: Tensor, d_out: Tensor) -> Tensor:
    return p_tile * (d_out @ v_tile - (out * d_out).sum(1, keepdim=True))


@score_gradients.mistake("The sum is right, but lies along the keys. There is one for each query: use keepdim=True.")
def sum_laid_flat(p_tile: Tensor, v_tile: Tensor, out: Tensor, d_out: Tensor) -> Tensor:
    return p_tile * (d_out @ v_tile.T - (out * d_out).sum(1))


def _weight_inputs(N: int, d: int) -> dict[str, Tensor]:
    return {"w": _randn(N, d), "dw": _randn(N, d), "gamma": 0.5 + 2 * torch.rand(d, dtype=torch.float64)}


@exercise(
    "gamma-from-weights", lesson=LESSON, points=3, cases=[{"N": 8, "d": 8}, {"N": 5, "d": 21}], inputs=_weight_inputs
)
def gamma_gradient(w: Tensor, dw: Tensor, gamma: Tensor) -> Tensor:
    """Derive dγ from the weight's gradient"""
    return gradient(lambda moved: w * moved / gamma, gamma, dw)  # moving γ is the same as scaling w's columns


@gamma_gradient.mistake("That is γ ⊙ dγ: the change in the loss when γ grows by a fraction of itself. One step to go.")
def times_gamma(w: Tensor, dw: Tensor) -> Tensor:
    return (w * dw).sum(0)


@gamma_gradient.mistake("You summed along the rows of w. Feature k meets column k of w, so sum over the N outputs.")
def along_the_rows(w: Tensor, dw: Tensor, gamma: Tensor) -> Tensor:
    return (w * dw).sum(1) / gamma
