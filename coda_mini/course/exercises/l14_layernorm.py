"""Exercises of lesson 14, "LayerNorm too"."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.course.checks import Epilogue, Launcher, exercise
from coda_mini.course.gemm_cases import CASES, operands

LESSON = "14_layernorm_too"


def _centre(x: Tensor) -> Tensor:
    return x - x.mean(1, keepdim=True)


def _bert_inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    shift, gamma = 2 * torch.randn(M), 1 + 0.5 * torch.randn(N)
    gamma[N // 2] = 0
    x = 2 * torch.randn(M, N) + (shift + torch.randn(M))[:, None]
    rows = {"shift": shift, "mean": x.mean(1), "rstd": 1 / x.std(1)}
    h = ((x - shift[:, None]) * gamma).bfloat16()
    return operands(M, N, K) | {"h": h} | rows | {"gamma": gamma, "beta": torch.randn(N)}


@exercise(
    "bert-residual",
    lesson=LESSON,
    points=2,
    form=Epilogue(),
    cases=CASES,
    inputs=_bert_inputs,
    hints={"nan": "One entry of `gamma` is 0, as a trained weight may be. Find a form that does not divide by it."},
)
def add_layernormed(
    a: Tensor, w: Tensor, h: Tensor, shift: Tensor, mean: Tensor, rstd: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    """Complete BERT's residual"""
    return a @ w.T + rstd[:, None] * (h - torch.outer(mean - shift, gamma)) + beta


@add_layernormed.mistake(
    "You took the whole mean off h. The shift came off before h was stored, so only the rest is left."
)
def shifted_twice(a: Tensor, w: Tensor, h: Tensor, mean: Tensor, rstd: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return add_layernormed(a, w, h, 0 * mean, mean, rstd, gamma, beta)


@add_layernormed.mistake(
    "What is left of the mean was multiplied by `gamma` along with the rest of h. So must its correction be."
)
def bare_mean(a: Tensor, w: Tensor, h: Tensor, shift: Tensor, mean: Tensor, rstd: Tensor, beta: Tensor) -> Tensor:
    return add_layernormed(a, w, h, shift, mean, rstd, torch.ones_like(beta), beta)


def _swiglu_inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    rows = {"mean": torch.randn(M), "rstd": 0.2 + torch.rand(M)}
    return operands(M, 2 * N, K) | rows | {"w_gamma": torch.randn(2 * N), "bias": torch.randn(2 * N)}


@exercise("layernorm-swiglu", lesson=LESSON, points=3, form=Epilogue(), cases=CASES, inputs=_swiglu_inputs)
def layernorm_swiglu(a: Tensor, w: Tensor, mean: Tensor, rstd: Tensor, w_gamma: Tensor, bias: Tensor) -> Tensor:
    """Mend LayerNorm before SwiGLU"""
    z = rstd[:, None] * (a @ w.T - torch.outer(mean, w_gamma)) + bias
    return F.silu(z[:, 0::2]) * z[:, 1::2]


@layernorm_swiglu.mistake(
    "The correction is in x's units, as `acc` is, but only `acc` was brought down to the norm's. The mean comes off "
    "before the row is scaled."
)
def correction_not_scaled(a: Tensor, w: Tensor, mean: Tensor, rstd: Tensor, w_gamma: Tensor, bias: Tensor) -> Tensor:
    return layernorm_swiglu(a, w, mean / rstd, rstd, w_gamma, bias)


@layernorm_swiglu.mistake("The correction is right now, but `bias` was scaled too. β is added after the row is scaled.")
def bias_scaled(a: Tensor, w: Tensor, mean: Tensor, rstd: Tensor, w_gamma: Tensor, bias: Tensor) -> Tensor:
    return layernorm_swiglu(a, w, mean, rstd, w_gamma, rstd[:, None] * bias)


def _correlation_inputs(M: int, K: int, d: int, N: int) -> dict[str, Tensor]:
    a, w0 = operands(M, d, K).values()
    w0 = (w0 + 0.5 * K**-0.5 * torch.randn(K)).bfloat16()  # what all its rows share gives each embedding a mean
    templates = (torch.randn(N, d) + 0.5 * torch.randn(N, 1)).bfloat16()
    wide = templates.float()
    return {"a": a, "w0": w0, "templates": templates, "t_mean": wide.mean(1), "t_length": _centre(wide).norm(dim=1)}


def _correlation_bytes(M: int, K: int, d: int, N: int) -> float:
    """The inputs, the result, and e written and read. Half of e again leaves room for the sums, not for a pass."""
    return 2 * (M * K + d * K + N * d + M * N + 2.5 * M * d) + 8 * N


@exercise(
    "correlation-scores",
    lesson=LESSON,
    points=5,
    form=Launcher(launches=12, own=2, max_bytes=_correlation_bytes),
    cases=[{"M": 32, "K": 16, "d": 256, "N": 32}, {"M": 45, "K": 33, "d": 300, "N": 70}],
    inputs=_correlation_inputs,
    hints={
        "too_many_bytes": "Multiply e by `templates` as they are, with neither centred. The second epilogue can "
        "correct for both means with one Row times one Col.",
        "not_yours": "Both GEMMs need an epilogue that you wrote: the first for two sums, the second to use them.",
    },
)
def correlations(a: Tensor, w0: Tensor, templates: Tensor) -> Tensor:
    """Write the correlations of embeddings with templates"""
    return F.normalize(_centre(a @ w0.T)) @ F.normalize(_centre(templates)).T


def _corrected(a: Tensor, w0: Tensor, templates: Tensor, times: float) -> Tensor:
    """The scores, with the correction subtracted that many times."""
    e = a @ w0.T
    lengths = torch.outer(_centre(e).norm(dim=1), _centre(templates).norm(dim=1))
    return (e @ templates.T - times * torch.outer(e.sum(1), templates.mean(1))) / lengths


@correlations.mistake("The correction is d times too small, or missing. Each of the d terms has a μₑ · μₜ in it.")
def means_not_summed(a: Tensor, w0: Tensor, templates: Tensor, d: int) -> Tensor:
    return _corrected(a, w0, templates, 1 / d)


@correlations.mistake("You corrected once for each mean. The product has a fourth term, + μₑ · μₜ, which cancels one.")
def corrected_twice(a: Tensor, w0: Tensor, templates: Tensor) -> Tensor:
    return _corrected(a, w0, templates, 2)


@correlations.mistake("The dot product is centred, but e's length is not. The mean's share must come off `sumsq` too.")
def length_not_centred(a: Tensor, w0: Tensor, templates: Tensor) -> Tensor:
    return F.normalize(a @ w0.T) @ F.normalize(_centre(templates)).T


@exercise(
    "fold-the-mean",
    lesson=LESSON,
    points=3,
    cases=[{"N": 8, "d": 8}, {"N": 5, "d": 21}],
    inputs=lambda N, d: {"w": torch.randn(N, d).double(), "gamma": 0.5 + torch.rand(d).double()},
)
def fold_mean(w: Tensor, gamma: Tensor) -> Tensor:
    """Derive a weight that centres its input"""
    return w @ (_centre(torch.eye(len(gamma), dtype=w.dtype)) * gamma).T  # the right-hand side, for x = the identity


@fold_mean.mistake("You centred w and then applied gamma, so the rows no longer add up to 0. Apply gamma first.")
def centred_before_gamma(w: Tensor, gamma: Tensor) -> Tensor:
    return _centre(w) * gamma


@fold_mean.mistake(
    "You centred the columns. A constant row of x must give 0, so each row of `folded` must add up to 0."
)
def centred_columns(w: Tensor, gamma: Tensor) -> Tensor:
    return _centre((w * gamma).T).T


@fold_mean.mistake("You took all of w_gamma off each entry. Each x has a share of only 1/d in the mean.")
def whole_w_gamma(w: Tensor, gamma: Tensor) -> Tensor:
    return w * gamma - (w @ gamma)[:, None]
