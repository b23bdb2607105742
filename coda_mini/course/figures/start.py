"""Lesson 00's pictures: a span's trips to memory, and its bytes at different sizes."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, widgets
from coda_mini.course.machine import FFN, TOKENS, D

BF16 = 2
# For each kernel: its steps, the activations that it reads, and those that it writes.
Kernel = tuple[Sequence[str], Sequence[str], Sequence[str]]
EAGER: Sequence[Kernel] = (
    (["GEMM"], ["a"], ["y"]),
    (["add"], ["y", "residual"], ["x"]),
    (["RMSNorm"], ["x"], ["h"]),
    (["GEMM"], ["h"], ["gate, up"]),
    (["silu"], ["gate"], ["s"]),
    (["multiply"], ["s", "up"], ["out"]),
)
FUSED: Sequence[Kernel] = (
    (["GEMM", "add", "half of\nRMSNorm"], ["a", "residual"], ["x", "h"]),
    (["GEMM", "other half", "silu,\nmultiply"], ["h"], ["out"]),
)
WIDTHS = dict.fromkeys(("a", "y", "residual", "x", "h"), D) | dict.fromkeys(("gate", "up", "s", "out"), FFN)
WIDTHS["gate, up"] = 2 * FFN


def span_bytes(kernels: Sequence[Kernel], tokens: int) -> tuple[int, int]:
    """The bytes of weights and of activations that these kernels move, leaving out the few of row statistics."""
    columns = sum(WIDTHS[name] for _, reads, writes in kernels for name in (*reads, *writes))
    return (D * D + 2 * FFN * D + D) * BF16, tokens * columns * BF16


@style.drawing
def trips() -> Figure:
    """Six kernels that pass results through memory, above two fused kernels that keep most of them on the chip."""
    figure, axes = drawing.board(10, 4.6)
    _lane(axes, 0.0, "PyTorch: one kernel for each operation", EAGER)
    _lane(axes, 2.3, "Fused: each GEMM finishes the work before it stores", FUSED)
    return figure


def _lane(axes: Axes, top: float, title: str, kernels: Sequence[Kernel]) -> None:
    drawing.label(axes, (0.15, top + 0.2), title, ha="left", bold=True, size=13)
    total = style.format_bytes(span_bytes(kernels, TOKENS)[1])
    text = f"GPU memory: {total} of activations in and out, at {TOKENS:,} tokens"
    memory = drawing.box(axes, 0.15, top + 1.8, 9.7, 0.36, text, colour=style.MUTED, size=11)
    gap = 0.16
    width = (memory.width + gap) / len(kernels) - gap
    for i, (steps, reads, writes) in enumerate(kernels):
        left, step_width = memory.x + i * (width + gap), width / len(steps)
        for j, step in enumerate(steps):
            colour = style.BLUE if step == "GEMM" else style.GREEN if j else style.ORANGE
            drawing.box(
                axes, left + j * step_width, top + 0.45, step_width, 0.55, step, colour=colour, solid=step == "GEMM"
            )
        for names, at, up in ((reads, left + 0.1, True), (writes, left + width - 0.1, False)):
            ends = (at, memory.y), (at, top + 1.0)
            thickness = 0.8 + 0.45 * sum(WIDTHS[name] for name in names) / D
            start, end = ends if up else ends[::-1]
            drawing.arrow(axes, start, end, colour=style.BLUE if up else style.ORANGE, width=thickness)
            place = (at + 0.13, top + 1.6) if up else (at - 0.13, top + 1.25)
            drawing.label(axes, place, ", ".join(names), ha="left" if up else "right", size=10.5)


@style.drawing
def bytes_at(tokens: int) -> Figure:
    """The bytes that the span moves, eager and fused."""
    figure, axes = style.subplots(9, 2.5)
    (weights, eager), (_, fused) = span_bytes(EAGER, tokens), span_bytes(FUSED, tokens)
    axes.barh(["eager", "fused"], weights, 0.6, color=style.BLUE, label="weights")
    bars = axes.barh(["eager", "fused"], [eager, fused], 0.6, left=weights, label="activations", **style.HATCHED)
    axes.bar_label(bars, [style.format_bytes(weights + moved) for moved in (eager, fused)], padding=5)
    title = (
        f"{tokens:,} token{'s' * (tokens > 1)}: fusion removes {(eager - fused) / (weights + eager):.0%} of the bytes"
    )
    axes.set(title=title, xlabel="bytes read and written (bf16)", xlim=(0, 1.14 * (weights + eager)), ylim=(1.5, -0.5))
    axes.xaxis.set_major_formatter(lambda count, _: style.format_bytes(count))
    figure.legend(loc="outside right center")
    figure.set_label(title)
    return figure


def explore_tokens() -> widgets.Explorer:
    sizes = {f"{4**power:,}": 4**power for power in range(9)}
    return widgets.explore(bytes_at, tokens=widgets.slider("tokens", sizes, TOKENS))
