"""The figures of lesson 14, "LayerNorm too"."""

import functools
from collections.abc import Callable

from matplotlib.figure import Figure
from torch import Tensor

from coda_mini.course.figures import drawing, style, widgets

MEANS = [0.1, 1, 3, 10, 30, 100]
MISSES = {"exact": 0.0, "1% out": 0.01, "10% out": 0.1, "50% out": 0.5, "no guess": 1.0}


@style.drawing
def correction(acc: Tensor, mean: Tensor, w_gamma: Tensor) -> Figure:
    """What the mean added to the accumulator is one number for the row times one for the column."""
    figure, axes = drawing.board(10, 3.1)
    top, cell = 1.55, (0.62, 0.45)
    excess = mean[:, None] * w_gamma
    left = drawing.matrix(axes, 0.3, top, acc, cell=cell, title="acc")
    rows = drawing.matrix(axes, 3.15, top, mean[:, None], cell=cell, title="mean", colour=style.ORANGE)
    columns = drawing.matrix(axes, 4.0, 0.75, w_gamma[None], cell=cell, title="w_gamma", colour=style.ORANGE)
    middle = drawing.matrix(axes, 4.0, top, excess, cell=cell, colour=style.MUTED)
    right = drawing.matrix(axes, 7.3, top, acc - excess, cell=cell, title="as if centred first", colour=style.GREEN)
    for grid in (left, middle, right):
        drawing.shade(axes, grid.cells(0, 1), style.PURPLE)
    drawing.shade(axes, rows.cells(0, 0), style.PURPLE)
    drawing.shade(axes, columns.cells(0, 1), style.PURPLE)
    drawing.label(axes, ((left.right[0] + rows.x) / 2, left.right[1]), "−", size=22)
    drawing.label(axes, ((middle.right[0] + right.x) / 2, left.right[1]), "=", size=22)
    sum_text = f"{acc[0, 1]:g} − {mean[0]:g} · {w_gamma[1]:g} = {(acc - excess)[0, 1]:g}"
    drawing.label(axes, (5, left.bottom[1] + 0.35), sum_text, bold=True)
    return figure


def cancellation(error: Callable[[float, float | None], float]) -> widgets.Explorer:
    """Chart `error(mean, miss)`, where the shift misses the mean by that share of it, and None is eager PyTorch."""

    @functools.cache
    def curve(miss: float | None) -> list[float]:
        return [error(mean, miss) for mean in MEANS]

    @style.drawing
    def draw(guess: str) -> Figure:
        figure, axes = style.subplots(9, 3.7)
        lines = [
            ("eager", None, {"color": style.BLUE, "marker": "o"}),
            ("fused, no shift", 1.0, {"color": style.RED, "marker": "s", "linestyle": "--"}),
            (f"fused, shifted ({guess})", MISSES[guess], {"color": style.GREEN, "marker": "^"}),
        ]
        for label, miss, look in lines:
            axes.loglog(MEANS, curve(miss), label=label, **look)
        axes.set(xlabel="the row's mean ÷ its standard deviation", ylabel="relative error of z")
        axes.set_xticks(MEANS, [f"{mean:g}" for mean in MEANS])
        axes.grid()
        axes.legend(loc="upper left")
        ratio = curve(MISSES[guess])[-1] / curve(None)[-1]
        finding = f"At a mean of {MEANS[-1]}, the shifted error is {ratio:.1f} times eager's"
        axes.set_title(finding)
        figure.set_label(f"Guess: {guess}. {finding}.")
        return figure

    return widgets.explore(draw, guess=widgets.slider("the guess at the mean", list(MISSES), "10% out"))
