"""The figures of lesson 07, "RMSNorm without a kernel"."""

from collections.abc import Callable

import torch
from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, traffic_diagram, widgets
from coda_mini.course.figures.traffic_diagram import Stage

WIDTHS = [16, 32, 64, 128]


@style.drawing
def plan() -> Figure:
    """Unfused, a kernel stands between the two GEMMs. Fused, their epilogues do its work, and y is never stored."""
    unfused = [
        Stage("first GEMM", style.BLUE, ("a",), ("y",)),
        Stage("+ residual, RMSNorm", style.ORANGE, ("y", "residual"), ("x", "h")),
        Stage("second GEMM", style.BLUE, ("h",), ("z",)),
    ]
    fused = [
        Stage("first GEMM, then + residual, Σx² and ⊙ γ on each tile", style.GREEN, ("a", "residual"), ("x", "h")),
        Stage("second GEMM,\nthen × r", style.GREEN, ("h",), ("z",)),
    ]
    figure, axes, (first, second) = traffic_diagram.compare(["a", "y", "residual", "x", "h", "z"], unfused, fused)
    start, end = (first.right[0] - 0.6, first.y), (second.x + 0.6, second.y)
    drawing.arrow(axes, start, end, bend=-0.3, colour=style.GREEN, dashed=True)
    drawing.label(
        axes, (start[0] + 0.1, first.y - 0.22), "Σx² goes through memory too, but is tiny", ha="right", size=11
    )
    return figure


def partial_sums(run: Callable[[int], tuple[torch.Tensor, torch.Tensor]]) -> widgets.Explorer:
    """Show a few rows of x, and the partials of their squares. `run(TILE_N)` gives x [M, d] and partials [tiles, M]."""

    @style.drawing
    def draw(width: int) -> Figure:
        x, partials = (tensor.float().cpu() for tensor in run(width))
        (M, d), tiles = x.shape, len(partials)
        figure, axes = drawing.board(10, 4.3)
        left, span, height = 0.95, 7.2, 1.28
        cell = (span / tiles, height / M)

        squares = drawing.matrix(axes, left, 0.45, (M, tiles), cell=cell, tile=(M, 1), colour=style.INK)
        extent = (left, left + span, squares.bottom[1], squares.y)
        axes.imshow(x.abs().numpy(), cmap=style.HEAT, vmin=0, extent=extent, aspect="auto", zorder=1.5)
        drawing.label(axes, (left, 0.25), f"x  [{M}, {d}], darker where it is larger", ha="left", bold=True)
        table = drawing.matrix(axes, left, 2.5, partials.T.round(), cell=cell, tile=(M, 1))
        drawing.label(axes, (left, table.bottom[1] + 0.22), "partials.T: Σx² within each tile", ha="left", bold=True)
        for tile in range(tiles):
            drawing.arrow(axes, squares.cells(columns=tile).bottom, table.cells(columns=tile).top)
        for grid in (squares, table):
            for row in range(M):
                drawing.label(axes, (left - 0.08, grid.cells(row).centre[1]), f"token {row}", ha="right", size=11)

        totals = partials.sum(0).round()[:, None]
        sumsq = drawing.matrix(axes, 8.9, table.y, totals, cell=(0.9, cell[1]), colour=style.GREEN)
        drawing.label(axes, (sumsq.bottom[0], sumsq.bottom[1] + 0.22), "sumsq", bold=True)
        drawing.arrow(axes, table.right, sumsq.left, "add")
        figure.set_label(f"Tiles {width} wide give {tiles} partials a row, which add up to {totals[:, 0].tolist()}.")
        return figure

    return widgets.explore(draw, width=widgets.slider("TILE_N", WIDTHS, 32))
