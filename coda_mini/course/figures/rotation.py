"""The figures of lesson 09, "RoPE"."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from coda_mini.course.figures import drawing, style, widgets

_DIAL = 0.85  # a dial's radius


def dials(q: Tensor, k: Tensor, turn: Callable[[Tensor, int], Tensor]) -> widgets.Explorer:
    """Draw each pair of one head's query and key as two hands. `turn(vector, position)` applies RoPE."""

    @style.drawing
    def draw(position: int, distance: int) -> Figure:
        query, key = (turn(x, at).view(-1, 2).numpy() for x, at in [(q, position + distance), (k, position)])
        figure, axes = drawing.board(10, 3.3)
        gap, circle = 10 / len(query), np.linspace(0, 2 * math.pi, 90)
        for pair, hands in enumerate(zip(query, key, strict=True)):
            x, y = (pair + 0.5) * gap, 1.7
            axes.plot(x + _DIAL * np.cos(circle), y + _DIAL * np.sin(circle), color=style.FAINT)
            for (u, v), name, colour in zip(hands, "qk", (style.BLUE, style.ORANGE), strict=True):
                drawing.arrow(axes, (x, y), (x + _DIAL * u, y - _DIAL * v), colour=colour, width=2.6)
                drawing.label(axes, (x + 1.18 * _DIAL * u, y - 1.18 * _DIAL * v), name, bold=True)
            drawing.label(axes, (x, 3.05), f"pair {pair}:  q · k = {hands[0] @ hands[1]:.2f}".replace("-", "−"))
        finding = f"Key at {position}, query at {position + distance}: the score is {(query * key).sum():.3f}"
        drawing.label(axes, (0.3, 0.25), finding.replace("-", "−"), ha="left", size=14, bold=True)
        figure.set_label(finding)
        return figure

    return widgets.explore(
        draw,
        position=widgets.slider("the key's position", [0, 1, 2, 3, 4, 5, 10, 100, 1000], 0),
        distance=widgets.slider("distance to the query", [0, 1, 2, 3, 4, 5, 10, 100], 1),
    )


@style.drawing
def layout(heads: int, kv_heads: int, head: int, tile: int) -> Figure:
    """The heads of Q, K and V side by side, above the tiles that cover them."""
    names = [f"{part}{i}" for part, count in zip("QKV", (heads, kv_heads, kv_heads), strict=True) for i in range(count)]
    N, turned = len(names) * head, (heads + kv_heads) * head
    figure, axes = drawing.board(10, 2.6)

    def at(column: float) -> float:
        return 0.4 + 9.2 * column / N

    grid = drawing.matrix(axes, at(0), 0.95, [names], cell=(at(head) - at(0), 0.55), tile=(1, 1), colour=style.INK)
    drawing.shade(axes, grid.cells(0, slice(0, heads + kv_heads)), style.BLUE, outline=False)
    for column in range(0, N + 1, head):
        drawing.label(axes, (at(column), 0.78), str(column), size=11, colour=style.MUTED)
    drawing.label(axes, (at(turned / 2), 0.35), "rotated, each head by the same angles", bold=True)
    drawing.label(axes, (at((turned + N) / 2), 0.35), "left alone", bold=True)
    for index, first in enumerate(range(0, N, tile)):
        last = min(first + tile, N)
        mixed = first < turned < last
        text, colour = f"tile {index}" + ": some of each" * mixed, style.ORANGE if mixed else style.MUTED
        drawing.box(axes, at(first) + 0.03, 1.7, at(last) - at(first) - 0.06, 0.55, text, colour=colour, bold=mixed)
    return figure


@style.drawing
def conventions(order: Sequence[int]) -> Figure:
    """A checkpoint pairs the two halves of a head. With its rows reordered, the same pairs are neighbours."""
    head = len(order)
    figure, axes = drawing.board(10, 2.7)
    before = _head(axes, 0.25, list(range(head)), "as the checkpoint has it: halves")
    after = _head(axes, 5.6, list(order), "as we keep it: neighbours")
    drawing.arrow(axes, (before.right[0] + 0.1, before.right[1]), (after.x - 0.1, after.left[1]), "reorder\nthe rows")
    return figure


def _head(axes: Axes, x: float, features: list[int], title: str) -> drawing.Grid:
    half = len(features) // 2
    grid = drawing.matrix(axes, x, 1.35, [features], cell=(4.15 / len(features), 0.5), colour=style.INK, size=12)
    for pair in range(half):
        first, second = (grid.cells(0, features.index(feature)) for feature in (pair, pair + half))
        drawing.arrow(axes, first.top, second.top, bend=-0.6, colour=style.INK)
        for cell in (first, second):
            drawing.shade(axes, cell, style.SERIES[pair % len(style.SERIES)], outline=False)
            drawing.label(axes, (cell.centre[0], 2.08), f"$\\theta_{{{pair}}}$", size=13)
    drawing.label(axes, (grid.centre[0], 0.25), title, bold=True, size=13)
    drawing.label(axes, (grid.centre[0], 2.45), "a head's features, and the frequency of each", size=11)
    return grid
