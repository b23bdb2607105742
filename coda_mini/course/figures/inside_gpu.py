"""Figures and widgets of lesson 04b, "Inside the GPU"."""

from collections.abc import Callable
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from coda_mini.course.figures import drawing, style, widgets
from coda_mini.interpreter.launch_trace import watch

WARP = 32  # threads
SECTOR = 32  # bytes
FP32 = 4  # bytes
WAIT = 7  # in the sketch of latency hiding, the turns that a load takes to arrive


@style.drawing
def chip() -> Figure:
    """An H100: HBM beside the chip, the L2 cache and 132 SMs on it, and the parts of one SM."""
    figure, axes = drawing.board(10, 4.5)
    drawing.box(axes, 0.1, 0.1, 4.1, 3.0, colour=style.MUTED, dashed=True)
    drawing.label(axes, (0.25, 0.35), "The chip: 132 SMs", bold=True, ha="left", size=13)
    sms = drawing.matrix(axes, 0.28, 0.62, (6, 22), cell=(0.17, 0.23), tile=(1, 1))
    cache = drawing.box(axes, 0.28, 2.45, sms.width, 0.5, "L2 cache: 50 MB", colour=style.PURPLE)
    memory = drawing.box(axes, 0.1, 3.75, 4.1, 0.65, "HBM, or global memory: 80 GB", colour=style.ORANGE)
    _both_ways(axes, cache.top, sms.bottom)
    _both_ways(axes, memory.top, cache.bottom)
    drawing.label(axes, (memory.top[0] + 0.15, 3.42), "3.35 TB/s", ha="left")

    chosen = sms.cells(2, 21)
    drawing.shade(axes, chosen, style.GREEN)
    for y in (0.1, 4.4):
        axes.plot([chosen.right[0], 4.9], [chosen.right[1], y], color=style.GREEN, linewidth=1, linestyle=":")
    axes.add_patch(Rectangle((4.9, 0.1), 5.0, 4.3, fill=False, edgecolor=style.GREEN, linewidth=2.2))
    drawing.label(axes, (5.05, 0.35), "One SM (streaming multiprocessor)", bold=True, ha="left", size=13)
    for quarter in range(4):
        x = 5.05 + quarter * 1.2
        drawing.box(axes, x, 0.65, 1.1, 0.6, "warp\nscheduler", colour=style.MUTED, size=11)
        drawing.box(axes, x, 1.32, 1.1, 0.6, "tensor\ncore", solid=True, size=11)
        drawing.box(axes, x, 1.99, 1.1, 0.6, "32 fp32\ncores", size=11)
        registers = drawing.box(axes, x, 2.66, 1.1, 0.6, "registers\n64 KB", colour=style.GREEN, size=11)
        _both_ways(axes, (registers.bottom[0], 3.65), registers.bottom)
    drawing.box(axes, 5.05, 3.65, 4.7, 0.6, "shared memory and L1 cache: 256 KB", colour=style.PURPLE)
    return figure


def _both_ways(axes: Axes, one: drawing.Point, other: drawing.Point) -> None:
    drawing.arrow(axes, one, other, colour=style.INK)
    drawing.arrow(axes, other, one, colour=style.INK)


@style.drawing
def thread_block() -> Figure:
    """A tile of 512 elements, shared among four warps of 32 threads. Each thread holds four elements."""
    figure, axes = drawing.board(10, 2.95)
    left, width = 1.6, 8.3
    for y, name in ((0.37, "one program"), (1.32, "4 warps"), (2.45, "32 threads")):
        drawing.label(axes, (left - 0.15, y), name, ha="right", bold=True)
    drawing.box(axes, left, 0.1, width, 0.55, "a thread block, with a tile of 512 elements", solid=True)
    for warp in range(4):
        text = f"warp {warp}\nelements {128 * warp} to {128 * warp + 127}"
        x, colour = left + warp * (width + 0.1) / 4, style.BLUE if warp else style.GREEN
        drawn = drawing.box(axes, x, 1.0, (width - 0.3) / 4, 0.65, text, colour=colour, size=11)
        drawing.arrow(axes, (drawn.top[0], 0.65), drawn.top)
    for top, bottom in ((left, left), (left + (width - 0.3) / 4, left + width)):
        axes.plot([top, bottom], [1.65, 2.1], color=style.GREEN, linewidth=1, linestyle=":")
    for place, thread in enumerate((0, 1, 2, None, WARP - 1)):
        x, across = left + place * (width + 0.1) / 5, (width - 0.4) / 5
        if thread is None:
            drawing.label(axes, (x + across / 2, 2.45), "…", size=16)
        else:
            text = f"thread {thread}\n{4 * thread} to {4 * thread + 3}"
            drawing.box(axes, x, 2.1, across, 0.7, text, colour=style.GREEN, size=11)
    return figure


@style.drawing
def draw_sectors(stride: int, first: int) -> Figure:
    """The sectors that one warp fetches when thread t loads the fp32 element `first + t * stride`."""
    offsets = [first + thread * stride for thread in range(WARP)]
    per_sector, per_line = SECTOR // FP32, 64
    fetched = {offset // per_sector for offset in offsets}
    used = WARP * FP32 / (len(fetched) * SECTOR)
    title = f"Stride {stride}: {len(fetched)} sectors fetched, and {used:.0%} of their bytes used"

    figure, axes = drawing.board(10, 3.2)
    drawing.label(axes, (0.1, 0.22), title, bold=True, ha="left", size=13)
    memory = drawing.matrix(
        axes, 0.65, 0.5, (8, per_line), cell=(0.144, 0.27), tile=(1, per_sector), colour=style.MUTED
    )
    for line in range(memory.rows):
        drawing.label(axes, (0.58, memory.cells(line).left[1]), str(line * per_line), ha="right", size=10)
    for sector in fetched:
        line, column = divmod(sector * per_sector, per_line)
        drawing.shade(axes, memory.cells(line, slice(column, column + per_sector)), hatch="///", outline=False)
    for offset in offsets:
        _fill(axes, memory.cells(*divmod(offset, per_line)))
    _key(axes, 0.65, 2.95, "an element that a thread asked for")
    figure.set_label(title)
    return figure


def explore_sectors() -> widgets.Explorer:
    return widgets.explore(
        draw_sectors,
        stride=widgets.slider("stride", [1, 2, 3, 4, 8, 16], 2),
        first=widgets.slider("first element", range(9)),
    )


@style.drawing
def transposed_tiles() -> Figure:
    """A row of x becomes a column of the output, and wastes most of each sector. A square stays a square."""
    figure, axes = drawing.board(10, 3.25)
    side, per_sector = 16, SECTOR // FP32
    for left, height, width in ((0.1, 1, 16), (5.25, 8, 8)):
        drawing.label(axes, (left, 0.2), f"A tile of {height} × {width}", bold=True, ha="left", size=13)
        for x, title, rows, columns in (
            (left, "load from x", height, width),
            (left + 2.55, "store to out", width, height),
        ):
            grid = drawing.matrix(axes, x, 0.7, (side, side), cell=0.125, tile=(1, per_sector), colour=style.MUTED)
            drawing.label(axes, (grid.top[0], 0.55), title)
            fetched = grid.cells(slice(rows), slice(max(columns, per_sector)))
            drawing.shade(axes, fetched, hatch="///", outline=False)
            _fill(axes, grid.cells(slice(rows), slice(columns)))
        drawing.arrow(axes, (left + 2.08, 1.7), (left + 2.47, 1.7))
    _key(axes, 0.1, 3.0, "an element of the tile")
    return figure


def _fill(axes: Axes, area: drawing.Box, colour: str = style.BLUE) -> None:
    axes.add_patch(Rectangle((area.x, area.y), area.width, area.height, facecolor=colour, zorder=1.5))


def _key(axes: Axes, x: float, y: float, wanted: str) -> None:
    _fill(axes, drawing.Box(x, y - 0.1, 0.2, 0.2))
    drawing.label(axes, (x + 0.3, y), wanted, ha="left", size=11)
    drawing.shade(axes, drawing.Box(x + 3.6, y - 0.1, 0.2, 0.2), hatch="///", outline=False)
    drawing.label(axes, (x + 3.9, y), "the rest of its sector: moved, and not used", ha="left", size=11)


@style.drawing
def draw_waiting(warps: int) -> Figure:
    """A sketch of warps that each take one turn on the scheduler, and then wait for a load."""
    period, turns = WAIT + 1, 4 * (WAIT + 1)
    title = f"{warps} warp{'s' * (warps > 1)}: the scheduler has work in {warps} of every {period} turns"
    figure, axes = drawing.board(10, 3.5)
    drawing.label(axes, (0.1, 0.22), title, bold=True, ha="left", size=13)
    timeline = drawing.matrix(axes, 1.1, 0.5, (period, turns), cell=(0.27, 0.31), colour=style.MUTED)
    for warp in range(warps):
        drawing.label(axes, (1.0, timeline.cells(warp).left[1]), f"warp {warp}", ha="right", size=11)
        drawing.shade(axes, timeline.cells(warp, slice(warp, None)), hatch="///", outline=False)
        for turn in range(warp, turns, period):
            _fill(axes, timeline.cells(warp, turn))
    key = "time →      solid: running      hatched: waiting for a load      (a sketch: real waits are far longer)"
    drawing.label(axes, (1.1, 3.25), key, ha="left", size=11)
    figure.set_label(title)
    return figure


def explore_waiting() -> widgets.Explorer:
    return widgets.explore(draw_waiting, warps=widgets.slider("warps", range(1, WAIT + 2), 3))


def offsets_used(run: Callable[[], Any]) -> list[torch.Tensor]:
    """The offsets of each load and store, in order, that `run()` makes in the interpreter."""
    with watch() as launches:
        run()
    if any(launch.accesses is None for launch in launches):
        raise ValueError("Only the interpreter sees a kernel's addresses. Launch it on CPU tensors.")
    return [torch.as_tensor(access.offsets) for launch in launches for access in launch.accesses or ()]
