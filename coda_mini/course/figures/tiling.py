"""The figures of lesson 05, "A tiled GEMM"."""

import torch
from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, widgets

SIDES = [2**power for power in range(10)]
REGISTER_BYTES = 65_536 * 4  # of one SM, on every card from the T4 on
_BF16, _FP32 = 2, 4


@style.drawing
def one_tile() -> Figure:
    """One tile of the output needs a band of a's rows and a band of w's. The K loop walks along both."""
    figure, axes = drawing.board(10, 4.5)
    cell, side = 0.15, 4
    a = drawing.matrix(axes, 1.5, 2.55, (12, 12), cell=cell, tile=(side, side), colour=style.MUTED)
    w = drawing.matrix(axes, 3.7, 0.4, (12, 16), cell=cell, tile=(side, side), colour=style.MUTED)
    out = drawing.matrix(axes, 3.7, 2.55, (12, 16), cell=cell, tile=(side, side), colour=style.MUTED)
    rows, cols, ks = slice(4, 8), slice(8, 12), slice(4, 8)
    for band, piece in ((a.cells(rows), a.cells(rows, ks)), (w.cells(columns=cols), w.cells(ks, cols))):
        drawing.shade(axes, band, style.BLUE, outline=False)
        drawing.shade(axes, piece, style.BLUE, hatch="/////")
    tile = out.cells(rows, cols)
    drawing.shade(axes, tile, style.ORANGE)
    drawing.label(axes, tile.centre, "acc", bold=True)

    drawing.label(axes, (a.x - 0.12, a.y + 0.15), "a  [M, K]", ha="right", bold=True)
    drawing.label(axes, (a.x - 0.12, a.centre[1]), "TILE_M rows", ha="right", size=11)
    drawing.label(axes, (w.x - 0.12, w.y + 0.15), "w.T  [K, N]", ha="right", bold=True)
    drawing.label(axes, (w.cells(columns=cols).top[0], w.y - 0.17), "TILE_N rows of w", size=11)
    drawing.label(axes, (out.right[0] + 0.12, out.y + 0.15), "out  [M, N]", ha="left", bold=True)
    drawing.arrow(axes, (a.x, a.y - 0.13), (a.right[0], a.y - 0.13), "k, in steps of TILE_K", colour=style.BLUE)
    drawing.arrow(axes, (w.right[0] + 0.13, w.y), (w.right[0] + 0.13, w.bottom[1]), "k", colour=style.BLUE)
    steps = "Each step loads the two\nhatched pieces, and adds\ntheir product to acc."
    drawing.label(axes, (7.1, 1.3), steps, ha="left", linespacing=1.4)
    drawing.label(axes, (7.1, tile.centre[1]), "After the last step, acc is\nstored, once.", ha="left", linespacing=1.4)
    drawing.arrow(axes, (7.0, tile.centre[1]), tile.right, colour=style.ORANGE)
    return figure


@style.drawing
def addresses(shape: tuple[int, int], rows: torch.Tensor, cols: torch.Tensor) -> Figure:
    """A tile of a contiguous matrix, and the separate runs of memory that hold it."""
    height, width = shape
    figure, axes = drawing.board(10, 3.3)
    offsets = torch.arange(height * width).view(shape)
    matrix = drawing.matrix(axes, 1.1, 0.4, offsets, cell=0.4, title="each element's offset", colour=style.MUTED)
    line = drawing.matrix(axes, 0.2, 2.55, offsets.flatten(), cell=(9.6 / offsets.numel(), 0.4), colour=style.MUTED)
    first, last = int(cols[0]), int(cols[-1])
    drawing.shade(axes, matrix.cells(slice(int(rows[0]), int(rows[-1]) + 1), slice(first, last + 1)), style.BLUE)
    for row in range(height):
        drawing.label(axes, (matrix.x - 0.1, matrix.cells(row).centre[1]), f"row {row}", ha="right", size=11)
        drawing.label(
            axes, (line.cells(0, slice(row * width, (row + 1) * width)).centre[0], 3.12), f"row {row}", size=11
        )
    for row in rows.tolist():
        drawing.shade(axes, line.cells(0, slice(row * width + first, row * width + last + 1)), style.BLUE)
    drawing.label(axes, (line.x, line.y - 0.17), "in memory", ha="left")
    start = int(rows[0]) * width + first
    ends = [(line.cells(0, offset).top[0], line.y - 0.12) for offset in (start, start + width)]
    drawing.arrow(axes, ends[0], ends[1], f"one row down: {width} along", colour=style.BLUE)
    drawing.label(axes, (4.4, 1.1), f"offset = row × {width} + column × 1", ha="left", size=14)
    return figure


def tile_size(M: int, N: int, K: int) -> widgets.Explorer:
    """Show what a square tile's side does to the bytes that are loaded, and to the registers that are needed."""
    loaded = [K * (M * -(-N // side) + N * -(-M // side)) * _BF16 for side in SIDES]
    held = [side * side * _FP32 for side in SIDES]
    panels = [
        ("All programs load", loaded, style.BLUE, (M + N) * K * _BF16, "a and w themselves"),
        ("One accumulator holds", held, style.ORANGE, REGISTER_BYTES, "all of an SM's registers"),
    ]

    @style.drawing
    def draw(side: int) -> Figure:
        figure, pair = style.subplots(10, 3.4, ncols=2)
        titles = []
        for axes, (title, counts, colour, limit, meaning) in zip(pair, panels, strict=True):
            count = counts[SIDES.index(side)]
            axes.plot(SIDES, counts, color=colour, marker="o", markersize=4)
            axes.plot([side], [count], color=style.INK, marker="o", markersize=13, fillstyle="none", markeredgewidth=2)
            axes.axhline(limit, color=style.MUTED, linestyle="--", linewidth=1.4)
            axes.annotate(f"{meaning}: {style.format_bytes(limit)}", (1, limit), (0, 5), textcoords="offset points")
            axes.set(xscale="log", yscale="log", xlabel="the tile's side (elements)", ylabel="bytes")
            axes.set_xticks(SIDES, map(str, SIDES))
            axes.yaxis.set_major_formatter(lambda value, _: style.format_bytes(value))
            axes.minorticks_off()
            crowded = counts is held and count >= limit
            titles.append(f"{title} {style.format_bytes(count)}{': too much' * crowded}")
            axes.set_title(titles[-1], color=style.RED if crowded else style.INK)
        figure.set_label(f"Tiles of {side} by {side}. {'. '.join(titles)}.")
        return figure

    return widgets.explore(draw, side=widgets.slider("tile side", SIDES, 16))
