"""Boxes, arrows and matrices, for diagrams. One unit is an inch, and y runs down the page as a matrix's rows do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Rectangle

from coda_mini.course.figures import style

Point = tuple[float, float]

_FILL, _LINES, _OUTLINE, _TEXT = 1, 2, 3, 4  # the order of drawing, so that a shade never hides a number


@dataclass(frozen=True)
class Box:
    """A rectangle, with the midpoints of its sides for arrows to start and end at."""

    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def left(self) -> Point:
        return self.x, self.centre[1]

    @property
    def right(self) -> Point:
        return self.x + self.width, self.centre[1]

    @property
    def top(self) -> Point:
        return self.centre[0], self.y

    @property
    def bottom(self) -> Point:
        return self.centre[0], self.y + self.height


@dataclass(frozen=True)
class Grid(Box):
    """A matrix as it was drawn."""

    rows: int
    columns: int

    def cells(self, rows: int | slice = slice(None), columns: int | slice = slice(None)) -> Box:
        """Return the box round `matrix[rows, columns]`. A slice stops at the edge, as a ragged tile does."""
        top, bottom = _span(rows, self.rows)
        left, right = _span(columns, self.columns)
        across, down = self.width / self.columns, self.height / self.rows
        return Box(self.x + left * across, self.y + top * down, (right - left) * across, (bottom - top) * down)


def board(width: float, height: float) -> tuple[Figure, Axes]:
    """Return an empty sheet of that many inches, with (0, 0) at its top left."""
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure, axes


def label(
    axes: Axes, point: Point, text: str, *, colour: str = style.INK, size: float = 12, bold: bool = False, **more: Any
) -> None:
    """Write text centred on a point. Further arguments go to matplotlib, as `ha="left"` does."""
    options: dict[str, Any] = {"ha": "center", "va": "center", "zorder": _TEXT} | more
    axes.text(*point, text, color=colour, fontsize=size, fontweight="bold" if bold else "normal", **options)


def box(
    axes: Axes,
    x: float,
    y: float,
    width: float,
    height: float,
    text: str = "",
    *,
    colour: str = style.BLUE,
    solid: bool = False,
    bold: bool = False,
    dashed: bool = False,
    size: float = 12,
) -> Box:
    """Draw a rounded box whose top left is (x, y): tinted, or `solid` with white text."""
    patch = FancyBboxPatch((x, y), width, height, boxstyle="round,pad=0,rounding_size=0.06", zorder=_LINES)
    patch.set(facecolor=colour if solid else style.tint(colour, 0.18), edgecolor=colour)
    patch.set(linewidth=3 if bold else 1.4, linestyle="--" if dashed else "-")
    axes.add_patch(patch)
    drawn = Box(x, y, width, height)
    label(axes, drawn.centre, text, colour=style.PAPER if solid else style.INK, size=size, bold=bold)
    return drawn


def arrow(
    axes: Axes,
    start: Point,
    end: Point,
    text: str = "",
    *,
    colour: str = style.MUTED,
    bend: float = 0.0,
    width: float = 1.6,
    dashed: bool = False,
    size: float = 11,
) -> None:
    """Draw an arrow, with `text` above it or, if it is steep, to its right. A `bend` of ±0.3 makes an arc."""
    patch = FancyArrowPatch(start, end, arrowstyle="-|>", connectionstyle=f"arc3,rad={bend}", mutation_scale=13)
    patch.shrinkA = patch.shrinkB = 1
    patch.set(color=colour, linewidth=width, linestyle="--" if dashed else "-", zorder=_OUTLINE)
    axes.add_patch(patch)
    across, down = end[0] - start[0], end[1] - start[1]
    x, y = start[0] + across / 2 - bend * down / 2, start[1] + down / 2 + bend * across / 2
    if abs(down) > abs(across):
        label(axes, (x + 0.08, y), text, size=size, ha="left")
    else:
        label(axes, (x, y - 0.06), text, size=size, va="bottom")


def matrix(
    axes: Axes,
    x: float,
    y: float,
    values: Any,
    *,
    cell: float | tuple[float, float] = 0.4,
    title: str = "",
    colour: str = style.BLUE,
    tile: tuple[int, int] | None = None,
    size: float = 11,
) -> Grid:
    """Draw a matrix whose top left is (x, y), with heavier lines between its tiles.

    `values` is a tensor or nested list of numbers or strings, or a (rows, columns) tuple for a blank matrix.
    `cell` is a cell's side, or its (width, height).
    """
    entries: np.ndarray
    if isinstance(values, tuple):
        entries = np.full(values, "", dtype=object)
    else:
        entries = np.atleast_2d(np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object))
    if entries.ndim != 2 or entries.size == 0:
        raise ValueError(f"Got values of shape {entries.shape}, but a picture needs one or two axes, neither empty.")
    rows, columns = entries.shape
    across, down = cell if isinstance(cell, tuple) else (cell, cell)
    grid = Grid(x, y, columns * across, rows * down, rows, columns)

    axes.add_patch(Rectangle((x, y), grid.width, grid.height, facecolor=style.tint(colour, 0.08), zorder=_FILL))
    _rule(axes, grid, (1, 1), style.tint(colour, 0.35), 0.7)
    _rule(axes, grid, tile or (rows, columns), colour, 1.6)
    for (row, column), entry in np.ndenumerate(entries):
        if text := entry if isinstance(entry, str) else number(entry):
            label(axes, grid.cells(row, column).centre, text, size=size)
    label(axes, (grid.top[0], y - 0.07), title, va="bottom")
    return grid


def shade(axes: Axes, area: Box, colour: str = style.ORANGE, *, hatch: str = "", outline: bool = True) -> None:
    """Pick out part of a matrix, behind its numbers."""
    place = (area.x, area.y), area.width, area.height
    fill, lines = style.tint(colour, 0.35), style.tint(colour, 0.7)
    axes.add_patch(Rectangle(*place, facecolor=fill, edgecolor=lines, hatch=hatch, linewidth=0, zorder=_FILL))
    if outline:
        axes.add_patch(Rectangle(*place, fill=False, edgecolor=colour, linewidth=2.2, zorder=_OUTLINE))


def number(value: float, digits: int = 3) -> str:
    """Write a number for a cell: whole numbers in full, others to `digits` figures, and a true minus sign."""
    whole = abs(value) < 1e5 and (value == round(value) or abs(value) >= 10**digits - 0.5)
    return (str(round(value)) if whole else f"{value:.{digits}g}").replace("-", "−").replace("inf", "∞")


def _span(index: int | slice, length: int) -> tuple[int, int]:
    chosen = range(length)[index]
    return (chosen, chosen + 1) if isinstance(chosen, int) else (chosen.start, max(chosen.start, chosen.stop))


def _rule(axes: Axes, grid: Grid, every: tuple[int, int], colour: str, width: float) -> None:
    left, top, right, bottom = grid.x, grid.y, grid.right[0], grid.bottom[1]
    ys = [grid.cells(row).y for row in range(0, grid.rows, every[0])] + [bottom]
    xs = [grid.cells(columns=column).x for column in range(0, grid.columns, every[1])] + [right]
    lines = [[(left, y), (right, y)] for y in ys] + [[(x, top), (x, bottom)] for x in xs]
    axes.add_collection(LineCollection(lines, colors=colour, linewidths=width, capstyle="projecting", zorder=_LINES))
