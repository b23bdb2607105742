"""The figures of lesson 10, "Loss without logits"."""

from collections.abc import Callable, Mapping, Sequence

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from torch import Tensor

from coda_mini.course.figures import drawing, style, widgets
from coda_mini.measure.memory import Memory


def pieces(z: Tensor, summarise: Callable[[Tensor, int, int], tuple[Tensor, Tensor]]) -> widgets.Explorer:
    """One token's logits, and the two partials of each tile, which `summarise(z, target, width)` gives."""

    @style.drawing
    def draw(target: int, width: int) -> Figure:
        lse, picked = summarise(z, target, width)
        figure, axes = drawing.board(10, 3.9)
        row = drawing.matrix(axes, 1.15, 0.6, z, cell=(7.2 / len(z), 0.5), tile=(1, width), size=12)
        drawing.shade(axes, row.cells(0, target))
        for word in range(len(z)):
            drawing.label(axes, (row.cells(0, word).centre[0], 0.42), str(word), size=11, colour=style.MUTED)
        for text, y in [("column", 0.42), ("logit", 0.85), ("lse", 1.85), ("picked", 2.55)]:
            drawing.label(axes, (1.0, y), text, ha="right", bold=text != "column")
        for tile in range(len(lse)):
            span = row.cells(0, slice(tile * width, (tile + 1) * width))
            drawing.arrow(axes, span.bottom, (span.centre[0], 1.6))
            owner = style.ORANGE if tile == target // width else style.MUTED
            drawing.box(axes, span.x + 0.04, 1.6, span.width - 0.08, 0.5, _two_places(lse[tile]))
            drawing.box(axes, span.x + 0.04, 2.3, span.width - 0.08, 0.5, _two_places(picked[tile]), colour=owner)
        totals = torch.logsumexp(lse, 0), picked.sum()
        for total, y in zip(totals, (1.6, 2.3), strict=True):
            merged = drawing.box(axes, 9.05, y, 0.8, 0.5, _two_places(total), colour=style.GREEN)
            drawing.arrow(axes, (row.right[0], merged.left[1]), merged.left, "merge", size=10)
        first, second, loss = map(_two_places, (*totals, totals[0] - totals[1]))
        finding = f"loss = {first} − {f'({second})' if totals[1] < 0 else second} = {loss}"
        drawing.label(axes, (5, 3.4), finding, size=14, bold=True)
        figure.set_label(f"With tiles {width} wide, only tile {target // width} picks a logit, and {finding}.")
        return figure

    return widgets.explore(
        draw, target=widgets.slider("target", range(len(z)), 6), width=widgets.slider("TILE_N", [2, 4, 8, 16], 4)
    )


@style.drawing
def held(runs: Mapping[str, Memory]) -> Figure:
    """The memory that each version holds at its peak."""
    figure, axes = style.subplots(9, 0.9 + 0.55 * len(runs))
    peaks = [run.peak for run in runs.values()]
    colours = [style.GREEN if peak == min(peaks) else style.ORANGE for peak in peaks]
    bars = axes.barh(list(runs), peaks, color=colours, height=0.6)
    axes.bar_label(bars, [style.format_bytes(peak) for peak in peaks], padding=5)
    axes.set(xlabel="most memory held at once, beyond the inputs (bytes)", xlim=(0, 1.15 * max(peaks)))
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.invert_yaxis()
    figure.set_label(
        "Peak memory: " + ", ".join(f"{name} {style.format_bytes(run.peak)}" for name, run in runs.items())
    )
    return figure


def chunks(measure: Callable[[int], Memory], sizes: Sequence[int], eager: Memory) -> widgets.Explorer:
    """Memory through a training step, for each size of chunk. `measure(size)` runs the step."""

    @style.drawing
    def draw(size: int) -> Figure:
        chunked = measure(size)
        figure, both = style.subplots(10, 3.5, ncols=2, sharey=True, width_ratios=[2, 3])
        runs = {"eager": (eager, style.ORANGE), f"chunks of {size:,} tokens": (chunked, style.GREEN)}
        for axes, (name, (run, colour)) in zip(both, runs.items(), strict=True):
            axes.stairs([held / 1e9 for _, held in run.steps], fill=True, color=colour)
            axes.set(title=f"{name}: {style.format_bytes(run.peak)}", xlabel="allocations, in order")
            axes.grid(axis="y")
        both[0].set(ylabel="memory held (GB)", ylim=(0, 1.05 * max(eager.peak, chunked.peak) / 1e9))
        peaks = style.format_bytes(chunked.peak), style.format_bytes(eager.peak)
        figure.set_label(f"Chunks of {size:,} tokens hold {peaks[0]} at most, and eager PyTorch {peaks[1]}.")
        return figure

    return widgets.explore(draw, size=widgets.slider("tokens in a chunk", sizes, sizes[len(sizes) // 2]))


def _two_places(value: Tensor) -> str:
    return f"{float(value):.2f}".removesuffix(".00").replace("-", "−")
