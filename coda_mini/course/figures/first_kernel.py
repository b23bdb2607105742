"""Figures and the widget of lesson 04, "Your first kernel"."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import torch
from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, widgets
from coda_mini.measure.traffic import Traffic

_MEMORY_CELLS = 24


@style.drawing
def crossings(traffic: Traffic, x: torch.Tensor) -> Figure:
    """Draw each launch on the chip, with arrows for what it reads and writes, in units of the size of `x`."""
    figure, axes = drawing.board(9.6, 3.3)
    drawing.box(axes, 0.1, 0.5, 9.4, 1.0, colour=style.MUTED)
    drawing.label(axes, (0.25, 1.0), "the chip:\nregisters,\narithmetic", ha="left")
    memory = drawing.box(axes, 0.1, 2.55, 9.4, 0.6, "memory (HBM): every tensor lives here", colour=style.MUTED)

    pitch = 7.9 / traffic.launches
    width = pitch - 0.2 if traffic.launches > 2 else 2.6
    for number, row in enumerate(traffic.rows):
        middle = 1.5 + (number + 0.5) * pitch
        colour = style.GREEN if row.triton else style.ORANGE
        kernel = drawing.box(axes, middle - width / 2, 0.7, width, 0.6, row.name, colour=colour)
        for side, moved, verb in ((-0.42, row.bytes_read, "read"), (0.2, row.bytes_written, "write")):
            ends = (middle + side, memory.y), (middle + side, kernel.bottom[1])
            start, end = ends if verb == "read" else ends[::-1]
            if size := round(moved / x.nbytes):
                colour = style.BLUE if verb == "read" else style.ORANGE
                drawing.arrow(axes, start, end, colour=colour, width=5 * size)
                drawing.label(axes, (middle + side + 0.08, 2.02), verb, size=11, ha="left")
            else:
                drawing.arrow(axes, start, end, width=0.8, dashed=True)

    launches = f"{traffic.launches} launch{'es' * (traffic.launches != 1)}"
    title = f"{launches}, {round(traffic.bytes / x.nbytes)} full reads and writes"
    drawing.label(axes, (0.1, 0.22), title, size=13, bold=True, ha="left")
    key = "thick: as large as x" + "      dashed: one number a row" * (traffic.launches > 1)
    drawing.label(axes, (9.5, 0.22), key, size=11, ha="right")
    figure.set_label(f"{title} of a tensor as large as x.")
    return figure


@style.drawing
def draw_lanes(n: int, tile: int, round_up: bool, mask: bool) -> Figure:
    """Draw which program touches each place in memory."""
    programs = -(-n // tile) if round_up else n // tile
    covered = programs * tile
    figure, axes = drawing.board(9.6, 3.0)
    left, cell = 1.05, 0.35

    memory = drawing.matrix(axes, left, 0.75, [list(range(_MEMORY_CELLS))], cell=cell, colour=style.MUTED, size=10)
    ours, theirs = memory.cells(0, slice(0, n)), memory.cells(0, slice(n, None))
    drawing.shade(axes, ours, style.BLUE)
    drawing.label(axes, (ours.top[0], 0.6), "x", bold=True)
    drawing.label(axes, (theirs.top[0], 0.6), "other tensors", colour=style.MUTED)
    for y, name in ((0.92, "memory"), (1.82, "offsets"), (2.2, "program")):
        drawing.label(axes, (left - 0.12, y), name, ha="right")

    for program in range(programs):
        offsets = range(program * tile, (program + 1) * tile)
        lanes = drawing.matrix(axes, left + offsets[0] * cell, 1.65, [list(offsets)], cell=cell, size=10)
        drawing.label(axes, (lanes.bottom[0], 2.2), str(program), bold=True)
        for lane, offset in enumerate(offsets):
            here, there = lanes.cells(0, lane), memory.cells(0, offset)
            if offset < n:
                drawing.arrow(axes, here.top, there.bottom, colour=style.BLUE, width=1.2)
            elif mask:
                drawing.shade(axes, here, style.MUTED, outline=False)
                drawing.label(axes, (here.top[0], 1.5), "off", size=10, colour=style.MUTED)
            else:
                drawing.arrow(axes, here.top, there.bottom, colour=style.RED, width=2.4)
                drawing.shade(axes, there, style.RED, hatch="///")
    if covered < n:
        drawing.shade(axes, memory.cells(0, slice(covered, n)), style.RED, hatch="///")

    right = covered == n or (covered > n and mask)
    if covered < n:
        finding = f"Wrong: no program touches the last {n - covered} of the {n} elements."
    elif covered == n:
        finding = "Right, because TILE happens to divide n."
    else:
        spare = f"{covered - n} spare element{'s' * (covered - n != 1)}"
        finding = f"Right: the mask switches off {spare}." if mask else f"Wrong: {spare} would touch other tensors."
    grid = f"triton.cdiv({n}, {tile})" if round_up else f"{n} // {tile}"
    title = f"grid = {grid} = {programs},   {f'mask = offsets < {n}' if mask else 'no mask'}"
    drawing.label(axes, (0.1, 0.22), title, size=13, bold=True, ha="left")
    drawing.label(axes, (left, 2.7), finding, colour=style.GREEN if right else style.RED, size=13, bold=True, ha="left")
    figure.set_label(f"{title}. {finding}")
    return figure


def lanes() -> widgets.Explorer:
    """Which grid and mask are right for every length?"""
    return widgets.explore(
        draw_lanes,
        n=widgets.slider("n", range(1, 21), 10),
        tile=widgets.choice("TILE", [2, 4, 8], 4),
        round_up=widgets.choice("grid", {"round up": True, "round down": False}),
        mask=widgets.switch("mask"),
    )


class StandInGpu:
    """A second CPU thread that takes its work from a queue, as a GPU does."""

    def __init__(self) -> None:
        self._queue = ThreadPoolExecutor(max_workers=1)

    def scale(self, x: torch.Tensor, alpha: float) -> None:
        """Add a multiplication to the queue, and return at once."""
        self._queue.submit(x.mul_, alpha)  # in place: a CPU takes longer to find fresh memory than to fill it

    def synchronize(self) -> None:
        """Wait until all the work in the queue is done."""
        self._queue.submit(lambda: None).result()


@style.drawing
def two_timers(seconds: Mapping[int, tuple[float, float]], gpu: str | None) -> Figure:
    """Chart the times, by tensor size in bytes, until a launch returned and until its work was done."""
    figure, axes = style.subplots(8, 3.4)
    megabytes = [size / 1e6 for size in seconds]
    returned, done = ([pair[which] * 1e3 for pair in seconds.values()] for which in (0, 1))
    axes.plot(megabytes, done, marker="o", color=style.BLUE, label="after waiting for the work")
    axes.plot(megabytes, returned, marker="s", linestyle="--", color=style.RED, label="as the launch returns")
    axes.set(xlabel="size of the tensor (MB)", ylabel="stopwatch reading (ms)", xlim=(0, None), ylim=(0, None))
    for line in axes.lines:
        line.set_clip_on(False)  # one of them hugs the axis
    axes.set_title(f"Measured now on {gpu or 'a CPU thread standing in for a GPU'}")
    axes.legend(loc="upper left")
    axes.grid(axis="y")
    figure.set_label("Two readings of a stopwatch against the size of the tensor, with and without waiting.")
    return figure
