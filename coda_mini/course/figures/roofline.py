"""Lesson 01's pictures: a GPU's two limits, and a block's operations under them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coda_mini.course import machine
from coda_mini.course.figures import drawing, style, widgets
from coda_mini.measure.card import ceilings
from coda_mini.measure.records import recorded_ceilings

Costs = Mapping[str, tuple[float, float]]  # each operation's FLOPs and bytes; a GEMM has "GEMM" in its name


@dataclass(frozen=True, repr=False)
class Limits:
    """What a GPU can do in a second, and how we know."""

    name: str
    source: str
    rate: float  # FLOPs, in 16-bit matrix products
    bandwidth: float  # bytes

    def seconds(self, flops: float, moved: float) -> float:
        return max(flops / self.rate, moved / self.bandwidth)

    def __repr__(self) -> str:
        return f"{self.name} ({self.source}): {self.rate / 1e12:.0f} TFLOP/s, {self.bandwidth / 1e12:.2f} TB/s"


# The makers' peak figures for dense products with an fp32 accumulator. No real kernel quite reaches them.
DATA_SHEETS = (
    Limits("H100 SXM", "data sheet", 989e12, 3.35e12),
    Limits("A100 80 GB SXM", "data sheet", 312e12, 2.039e12),
    Limits("RTX 4090", "data sheet", 165e12, 1.008e12),
    Limits("T4", "data sheet", 65e12, 0.32e12),
)


def limits(here: machine.Machine) -> Limits:
    """Measure this machine's GPU. With none, use the GPU of the recorded timings, or failing that a data sheet."""
    found = ceilings() if here.gpu else recorded_ceilings()
    if found is None:
        return DATA_SHEETS[0]
    return Limits(found.gpu, "measured now" if here.gpu else "recorded earlier", found.matmul_rate, found.bandwidth)


@style.drawing
def two_limits() -> Figure:
    """A GPU's memory and its cores. Bandwidth limits the bytes, and throughput limits the arithmetic."""
    figure, axes = drawing.board(9, 2.25)
    drawing.box(axes, 0.2, 0.2, 2.4, 1.4, "Memory (HBM)\n\nevery tensor lives here", colour=style.ORANGE)
    drawing.box(axes, 6.0, 0.2, 2.8, 1.4, "Cores\n\nall arithmetic happens here", solid=True)
    drawing.arrow(axes, (2.65, 0.65), (5.95, 0.65), "a kernel reads its inputs", colour=style.ORANGE, width=3, size=12)
    drawing.arrow(axes, (5.95, 1.3), (2.65, 1.3), "and writes its outputs", colour=style.ORANGE, width=3, size=12)
    drawing.label(axes, (4.3, 1.9), "bandwidth: bytes a second", bold=True)
    drawing.label(axes, (7.4, 1.9), "throughput: FLOPs a second", bold=True)
    return figure


def explore(count: Callable[[int, int], Costs], card: Limits) -> widgets.Explorer:
    """Put the operations of `count(tokens, d)` on the roofline of `card`, or of a few others."""
    cards = {f"{each.name} ({each.source})": each for each in (card, *DATA_SHEETS)}
    return widgets.explore(
        lambda tokens, d, card: chart(count(tokens, d), card),
        tokens=widgets.slider("tokens", {f"{4**power:,}": 4**power for power in range(9)}, machine.TOKENS),
        d=widgets.slider("d", [512, 1024, 2048, 4096, 8192, 16384], machine.D),
        card=widgets.choice("GPU", cards),
    )


@style.drawing
def chart(costs: Costs, card: Limits) -> Figure:
    """Draw the roofline with each operation at its best, beside the GEMMs' shares of the FLOPs and of the time."""
    figure, (roof, shares) = style.subplots(10, 3.9, ncols=2, width_ratios=(2.5, 1))
    figure.suptitle(repr(card), x=0.01, ha="left", fontweight="bold", fontsize=13)
    _roof(roof, costs, card)

    seconds = {name: card.seconds(*cost) for name, cost in costs.items()}
    flops = {name: cost[0] for name, cost in costs.items()}
    rest = [sum(part for name, part in of.items() if "GEMM" not in name) / sum(of.values()) for of in (flops, seconds)]
    gemms = [100 * (1 - share) for share in rest]
    shares.bar(["FLOPs", "time"], gemms, color=style.BLUE, width=0.7)
    tops = shares.bar([0, 1], [100 * share for share in rest], bottom=gemms, color=style.ORANGE, hatch="///", width=0.7)
    shares.bar_label(tops, [f"the rest:\n{_percent(share)}" for share in rest], fontweight="bold", padding=3)
    for position in (0, 1):
        shares.text(position, gemms[position] / 2, "GEMMs", color=style.PAPER, ha="center", va="center")
    shares.set(ylim=(0, 120), yticks=range(0, 101, 25), ylabel="share of the block (%)")
    shares.set_xlabel(f"{sum(seconds.values()) * 1e3:.3g} ms at best")
    figure.set_label(f"Roofline. Outside the GEMMs: {_percent(rest[0])} of the FLOPs, {_percent(rest[1])} of the time")
    return figure


def _roof(axes: Axes, costs: Costs, card: Limits) -> None:
    ridge, peak = card.rate / card.bandwidth, card.rate / 1e12
    corners = np.array([0.05, ridge, 3e4])
    axes.loglog(corners, np.minimum(corners * card.bandwidth / 1e12, peak), color=style.INK)
    axes.axvspan(corners[0], ridge, color=style.tint(style.ORANGE, 0.1), zorder=0)
    axes.text(0.07, 2600, "memory-bound", va="center")
    axes.text(2.5e4, 2600, "compute-bound", va="center", ha="right")
    axes.vlines(ridge, peak / 6, peak, color=style.MUTED, linestyle=":", linewidth=1.4)
    axes.text(ridge * 1.15, peak / 5, f"ridge: {ridge:.0f}", va="center", size=11)

    for is_gemm, colour in ((False, style.ORANGE), (True, style.BLUE)):
        group = [(name, cost) for name, cost in costs.items() if ("GEMM" in name) == is_gemm]
        for number, (name, (flops, moved)) in enumerate(group):
            marker = style.MARKERS[number % len(style.MARKERS)]
            speed, edge = flops / card.seconds(flops, moved) / 1e12, style.PAPER if is_gemm else style.INK
            axes.plot(flops / moved, speed, marker, label=name, color=colour, markeredgecolor=edge, markersize=9)
    frame = {"frameon": True, "framealpha": 1, "edgecolor": style.MUTED}  # or its markers pass for more operations
    axes.legend(loc="lower right", ncols=2, fontsize=10, handletextpad=0.1, columnspacing=0.6, **frame)
    axes.set(xlim=(corners[0], corners[-1]), ylim=(0.02, 6000))
    axes.set(xlabel="intensity (FLOPs per byte)", ylabel="best speed (TFLOP/s)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
    axes.minorticks_off()


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%"
