"""Lesson 02's pictures: what can move past a GEMM, and what that does to RMSNorm."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from coda_mini.course.figures import drawing, style, widgets


@dataclass(frozen=True)
class Operation:
    """Something that could be done to a GEMM's input or to its output, and what becomes of it in the sum."""

    apply: Callable[[Tensor], Tensor]
    reason: str


@style.drawing
def tile_and_row() -> Figure:
    """A matrix cut into tiles. One tile holds a quarter of a token's row, and r needs all of the row."""
    figure, axes = drawing.board(9, 2.75)
    x = drawing.matrix(axes, 1.1, 0.45, (6, 16), cell=0.3, tile=(3, 4), title="x, as the GEMM makes it: in tiles")
    tile, row = x.cells(slice(3, 6), slice(4, 8)), x.cells(4)
    drawing.shade(axes, tile, style.BLUE)
    drawing.shade(axes, row, style.ORANGE, hatch="///")
    drawing.label(axes, (x.x - 0.1, x.left[1]), "a row for\neach token", ha="right", colour=style.MUTED)
    drawing.label(
        axes, (tile.bottom[0], tile.bottom[1] + 0.25), "all that one epilogue sees", colour=style.BLUE, bold=True
    )
    drawing.arrow(axes, row.right, (6.5, row.right[1]), colour=style.ORANGE)
    drawing.label(axes, (6.6, row.right[1]), "r needs the whole row,\nfrom four different tiles", ha="left", bold=True)
    return figure


@style.drawing
def terms(row: Tensor, weights: Tensor, r: float, gamma: Tensor) -> Figure:
    """The terms of one output's sum. All of them carry the same r, but each carries its own gamma."""
    products = (row * weights).tolist()
    figure, axes = drawing.board(9.6, 3.0)
    cases = [
        ("r: one factor for the whole sum", [float(r)] * len(products)),
        ("γ: a factor for each term", gamma.tolist()),
    ]
    for top, (title, factors) in zip((0.55, 2.05), cases, strict=True):
        drawing.label(axes, (0.2, top - 0.27), title, bold=True, ha="left")
        shared = len(set(factors)) == 1
        colour = style.GREEN if shared else style.ORANGE
        x = 0.2
        for k, (factor, product) in enumerate(zip(factors, products, strict=True)):
            drawing.box(axes, x, top, 0.7, 0.6, drawing.number(factor), colour=colour, dashed=not shared, size=14)
            drawing.box(axes, x + 0.7, top, 0.7, 0.6, f"× {drawing.number(product)}", size=14)
            drawing.label(axes, (x + 1.6, top + 0.3), "+" if k < len(products) - 1 else "=", size=16)
            x += 1.8
        total = drawing.number(sum(factor * product for factor, product in zip(factors, products, strict=True)))
        drawing.label(axes, (x + 0.2, top + 0.3), total, size=14, bold=True)
        drawing.label(axes, (x + 0.7, top + 0.3), "=" if shared else "≠", size=16)
        late = drawing.box(
            axes, x + 0.95, top, 0.7, 0.6, drawing.number(factors[0]), colour=colour, dashed=not shared, size=14
        )
        plain = drawing.box(
            axes, late.right[0], top, 0.8, 0.6, f"× {drawing.number(sum(products))}", solid=True, size=14
        )
        verdict = "r can wait" if shared else "γ cannot"
        drawing.label(axes, (plain.right[0] + 0.15, top + 0.3), verdict, ha="left", bold=True, size=13)
        drawing.label(axes, (plain.top[0], top - 0.2), "the GEMM's sum", size=11, colour=style.MUTED)
    return figure


def which_commute(x: Tensor, w: Tensor, r: Tensor, gamma: Tensor) -> widgets.Explorer:
    """Do an operation before the GEMM and after it, on the lesson's numbers. `w` is square, so that both orders fit."""
    if w.shape[0] != w.shape[1]:
        raise ValueError(f"w has shape {list(w.shape)}, but must be square for an operation to fit on both sides.")
    bias = torch.arange(1, len(w) + 1)
    operations = {
        "× γ, one for each feature": Operation(lambda t: t * gamma, "Each term of the sum needs its own factor."),
        "× r, one for each token": Operation(lambda t: t * r, "Every term of a token's sums shares that token's r."),
        "× 3, one for everything": Operation(lambda t: t * 3, "Every term of every sum shares the 3."),
        "+ a bias": Operation(lambda t: t + bias, "Added early, the bias goes through the weights too."),
        "− the token's mean": Operation(
            lambda t: t - t.mean(1, keepdim=True), "Taken off early, the mean goes through the weights too."
        ),
        "ReLU": Operation(torch.relu, "Early, it looks at the sign of each input. Late, only at the sign of the sum."),
        "square": Operation(torch.square, "The square of a sum has cross terms that a sum of squares lacks."),
        "reverse the tokens": Operation(
            lambda t: t.flip(0), "A GEMM treats each row alone, so rows can go in any order."
        ),
    }
    numbers = {"the lesson's": (x, w), "all positive": (x.abs(), w.abs()), "w = identity": (x, torch.eye(len(w)))}

    @style.drawing
    def draw(name: str, inputs: tuple[Tensor, Tensor]) -> Figure:
        return _both_orders(name, operations[name], *inputs)

    return widgets.explore(
        draw, name=widgets.choice("operation", list(operations)), inputs=widgets.choice("numbers", numbers)
    )


@style.drawing
def rewrite() -> Figure:
    """Before: GEMM, RMSNorm and GEMM are three kernels. After: RMSNorm is two epilogues and a tiny step."""
    figure, axes = drawing.board(9.8, 3.5)
    drawing.label(axes, (0.15, 0.7), "Before", bold=True, ha="left")
    first = drawing.box(axes, 1.05, 0.35, 1.3, 0.7, "GEMM\nmakes x", solid=True)
    norm = drawing.box(axes, 4.1, 0.35, 1.5, 0.7, "RMSNorm", colour=style.ORANGE, dashed=True)
    second = drawing.box(axes, 7.0, 0.35, 1.3, 0.7, "next\nGEMM", solid=True)
    drawing.arrow(axes, first.right, norm.left, "x", width=3, size=12)
    drawing.arrow(axes, norm.right, second.left, "r · x ⊙ γ", width=3, size=12)
    drawing.arrow(axes, second.right, (9.7, second.right[1]), "z", width=3, size=12)

    drawing.label(axes, (0.15, 1.95), "After", bold=True, ha="left")
    drawing.box(axes, 1.05, 1.6, 1.3, 0.7, "GEMM\nmakes x", solid=True)
    early = drawing.box(axes, 2.35, 1.6, 1.2, 0.7, "× γ\ntile's Σ x²", colour=style.GREEN)
    second = drawing.box(axes, 7.0, 1.6, 1.3, 0.7, "next\nGEMM", solid=True)
    late = drawing.box(axes, 8.3, 1.6, 0.7, 0.7, "× r", colour=style.GREEN)
    finish = drawing.box(axes, 4.75, 2.5, 1.6, 0.45, "tiny: add up", colour=style.GREEN, size=11)
    drawing.arrow(axes, early.right, second.left, "h = x ⊙ γ", width=3, size=12)
    drawing.arrow(axes, late.right, (9.7, late.right[1]), "z", width=3, size=12)
    drawing.arrow(axes, early.bottom, finish.left, bend=0.2, width=1.1)
    drawing.arrow(axes, finish.right, late.bottom, bend=0.17, width=1.1)
    drawing.label(axes, (3.2, 2.85), "a few sums per token", size=11)
    drawing.label(axes, (8.1, 2.9), "one number per token", size=11)
    key = "Boxes that touch are one kernel. A thick arrow is a whole matrix, written to memory and read back."
    drawing.label(axes, (0.15, 3.32), key, size=10.5, ha="left", colour=style.MUTED)
    return figure


def _both_orders(name: str, operation: Operation, x: Tensor, w: Tensor) -> Figure:
    def routes(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        return operation.apply(x) @ w.T, operation.apply(x @ w.T)

    def differ(x: Tensor, w: Tensor) -> Tensor:
        return ~torch.isclose(*routes(x, w), rtol=1e-4, atol=1e-4)

    x, w = x.double(), w.double()
    early, late = routes(x, w)
    wrong = differ(x, w)
    figure, axes = drawing.board(9.6, 3.75)
    _route(axes, 0.4, "Early", [x, operation.apply(x), early], ["operation", "GEMM"], wrong)
    _route(axes, 1.85, "Late", [x, x @ w.T, late], ["GEMM", "operation"], wrong)

    # Friendly numbers can agree by luck, and random ones will not.
    generator = torch.Generator().manual_seed(0)
    trials = [[torch.randn(t.shape, generator=generator, dtype=t.dtype) for t in (x, w)] for _ in range(8)]
    if wrong.any():
        verdict, colour = f"✗ Does not commute: {int(wrong.sum())} of {wrong.numel()} outputs differ.", style.RED
    elif any(differ(*trial).any() for trial in trials):
        verdict, colour = "? These numbers agree, but random ones do not. It does not commute.", style.RED
    else:
        verdict, colour = "✓ Commutes, here and on random numbers.", style.GREEN
    drawing.label(axes, (0.15, 3.15), verdict, colour=colour, bold=True, size=13, ha="left")
    drawing.label(axes, (0.15, 3.48), operation.reason, ha="left")
    figure.set_label(f"{name}. {verdict}")
    return figure


def _route(axes: Axes, top: float, name: str, stages: list[Tensor], steps: list[str], wrong: Tensor) -> None:
    cell = (2.0 / stages[0].shape[1], 0.9 / len(stages[0]))
    titles = ["x", "", "result"]
    grids = [
        drawing.matrix(axes, 0.9 + 3.25 * i, top, stage.round(decimals=9), cell=cell, title=titles[i], size=12)
        for i, stage in enumerate(stages)
    ]
    drawing.label(axes, (0.15, grids[0].left[1]), name, bold=True, ha="left")
    for before, after, step in zip(grids, grids[1:], steps, strict=False):
        colour = style.BLUE if step == "GEMM" else style.ORANGE
        drawing.arrow(axes, before.right, after.left, step, colour=colour, width=2.2, size=12)
    for row, column in wrong.nonzero().tolist():
        drawing.shade(axes, grids[-1].cells(row, column), style.RED)
