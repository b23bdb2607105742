"""Lesson 03's pictures: a row cut into tiles, each tile's partial, and the merge."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from coda_mini.course.figures import drawing, style, widgets

_LONGEST_ROW = 12


def explore(row: Tensor, reductions: Mapping[str, Sequence[Callable[..., Any]]]) -> widgets.Explorer:
    """Cut `row` at any tile width. Each reduction is the lesson's own (whole, summarise, merge)."""
    return widgets.explore(
        lambda width, reduction: pieces(row, width, *reduction),
        width=widgets.slider("tile width", range(1, len(row) + 1), min(4, len(row))),
        reduction=widgets.choice("statistic", reductions),
    )


@style.drawing
def pieces(
    row: Tensor,
    width: int,
    whole: Callable[[Tensor], Any],
    summarise: Callable[[Tensor], Mapping[str, Any]],
    merge: Callable[[Sequence[Any]], Any],
) -> Figure:
    """Draw each tile's partial and their merge, beside what averaging the tiles' own answers would give.

    `whole` computes a statistic of a row in one go. `summarise` gives a tile's partial, as named numbers.
    """
    if row.ndim != 1 or not 0 < len(row) <= _LONGEST_ROW:
        raise ValueError(f"row has shape {list(row.shape)}, but the picture has room for 1 to {_LONGEST_ROW} numbers.")
    tiles = row.split(width)
    partials = [summarise(tile) for tile in tiles]
    depth = 0.16 + 0.22 * len(partials[0])
    merge_top = 1.75 + depth

    figure, axes = drawing.board(9.8, merge_top + 1.4)
    grid = drawing.matrix(axes, 1.3, 0.2, row, cell=(8.3 / len(row), 0.45), tile=(1, width), size=13)
    result = float(merge(partials))
    total = drawing.box(axes, grid.centre[0] - 0.9, merge_top, 1.8, 0.45, drawing.number(result, 4), size=14, bold=True)
    for number, partial in enumerate(partials):
        cells = grid.cells(0, slice(number * width, (number + 1) * width))
        across = min(cells.width - 0.1, 1.2)
        text = "\n".join(drawing.number(float(value)) for value in partial.values())
        box = drawing.box(axes, cells.centre[0] - across / 2, 1.05, across, depth, text, colour=style.GREEN)
        drawing.arrow(axes, cells.bottom, box.top)
        drawing.arrow(axes, box.bottom, (total.top[0] + (box.bottom[0] - total.top[0]) * 0.18, merge_top), width=1.2)
    drawing.label(axes, (1.15, grid.left[1]), "the row", ha="right", bold=True)
    drawing.label(axes, (1.15, 1.05 + depth / 2), "\n".join(partials[0]), ha="right")
    drawing.label(axes, (1.15, total.left[1]), "merged", ha="right", bold=True)

    truth, averaged = float(whole(row)), sum(float(whole(tile)) for tile in tiles) / len(tiles)
    lines = {"Merging the partials": result, "Averaging the tiles' own answers": averaged}
    for line, (how, value) in enumerate(lines.items()):
        right = bool(torch.isclose(torch.tensor(value), torch.tensor(truth), rtol=1e-4))
        outcome = "as the whole row does" if right else f"but the whole row gives {drawing.number(truth, 4)}"
        text = f"{'✓' if right else '✗'} {how} gives {drawing.number(value, 4)}, {outcome}."
        place = (1.3, merge_top + 0.8 + 0.32 * line)
        drawing.label(axes, place, text, ha="left", colour=style.GREEN if right else style.RED, bold=True)
    figure.set_label(f"{len(tiles)} partials merge to {result:.4g}. Averaging the tiles' answers gives {averaged:.4g}.")
    return figure
