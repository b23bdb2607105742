"""The diagram of the block that ends every kernel lesson, and the same diagram with switches."""

from collections.abc import Collection

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from coda_mini.course.figures import drawing, style, widgets
from coda_mini.course.figures.block_traffic import FUSIONS, Kernel, Step, kernels
from coda_mini.course.figures.drawing import Box, Point
from coda_mini.course.machine import FFN, TOKENS, D

_TOPS = (0.5, 2.05, 3.45)
_HEIGHT = 0.62
_GAP = 0.5
# The GEMMs stay where they are whatever is fused, so the eye finds what moved.
_FIRST_GEMM, _SECOND_GEMM = 1.2, 5.9
_WAY_OUT = 9.05


@style.drawing
def diagram(fused: Collection[str] = (), new: str | None = None) -> Figure:
    """Draw the block with the operations in `fused` inside their GEMMs' kernels, and `new` fused and highlighted.

    The names are "residual", "norm", "swiglu", "rope" and "loss".
    """
    return _draw(fused if new is None or isinstance(fused, str) else [*fused, new], new)


def flow(fused: Collection[str] = ()) -> widgets.Explorer:
    """Show the block with a switch for each fusion, those in `fused` on at first."""
    kernels(fused)  # refuses an unknown name, which the switches would pass over

    @style.drawing
    def draw(**switches: bool) -> Figure:
        return _draw([name for name, on in switches.items() if on], None)

    switches = {name: widgets.switch(f"fuse {text}", name in fused) for name, text in FUSIONS.items()}
    return widgets.explore(draw, **switches)


def _draw(fused: Collection[str], new: str | None) -> Figure:
    rows, unfused = kernels(fused), kernels(())
    figure, axes = drawing.board(10, 4.75)
    first, second, head = (_row(axes, row, top, new) for row, top in zip(rows, _TOPS, strict=True))

    y0, y1, y2 = (top + _HEIGHT / 2 for top in _TOPS)
    drawing.label(axes, (0.45, y0), "from\nattention", size=10.5, colour=style.MUTED)
    drawing.arrow(axes, (0.85, y0), first[0].left)
    between = _TOPS[0] + _HEIGHT + 0.4
    _path(axes, [first[-1].right, (9.5, y0), (9.5, between), (0.6, between), (0.6, y1), second[0].left])
    drawing.arrow(axes, second[-1].right, (_WAY_OUT + 0.12, y1))
    drawing.label(axes, (9.56, y1), "to\nattention", size=10.5, colour=style.MUTED)
    fork = _SECOND_GEMM - 0.3
    _path(axes, [(fork, y1), (fork, y2), head[0].left], dashed=True)
    drawing.label(
        axes, (_SECOND_GEMM, _TOPS[2] - 0.16), "after the last block", size=10.5, colour=style.MUTED, ha="left"
    )
    if "loss" in fused:
        drawing.arrow(axes, head[-1].right, (_WAY_OUT - 0.15, y2))
        _dot(axes, (_WAY_OUT, y2), "Σ", new == "loss")

    block = _summary(rows[0] + rows[1], unfused[0] + unfused[1])
    drawing.label(axes, (0.1, 3.3), "The block", bold=True, ha="left")
    drawing.label(axes, (1.2, 3.3), block, ha="left")
    drawing.label(axes, (0.1, 3.62), "The head", bold=True, ha="left")
    drawing.label(axes, (1.2, 3.62), _summary(rows[2], unfused[2]), ha="left")
    sizes = f"Derived from shapes: {TOKENS:,} tokens, d {D}, ffn {FFN}, bf16,\n"
    sizes += "with just one kernel for each unfused operation."
    drawing.label(axes, (0.1, 4.03), sizes, size=10, colour=style.MUTED, ha="left")
    key = "Boxes that touch are one kernel, with its bytes below. Each arrow is a trip through memory."
    drawing.label(
        axes, (0.1, 4.56), key + (" A circle is a tiny kernel." if "tiny" in block else ""), size=10.5, ha="left"
    )
    names = ", ".join(text for name, text in FUSIONS.items() if name in fused) or "nothing"
    figure.set_label(f"The block with {names} fused: {block}")
    return figure


def _row(axes: Axes, row: list[Kernel], top: float, new: str | None) -> list[Box]:
    """Draw one row's kernels, and return a box round each."""
    large = [kernel for kernel in row if not kernel.tiny]
    gemms = [_FIRST_GEMM, _SECOND_GEMM][-sum(kernel.steps[0].fusion is None for kernel in large) :]
    drawn: list[Box] = []
    of_the_norm = []
    for kernel in large:
        x = start = gemms.pop(0) if kernel.steps[0].fusion is None else drawn[-1].right[0] + _GAP
        for step in kernel.steps:
            box = _step(axes, step, x, top, new)
            x = box.right[0]
            if step.fusion == "norm":
                of_the_norm.append(box)
        drawn.append(Box(start, top, x - start, _HEIGHT))
        drawing.label(axes, (drawn[-1].centre[0], top + _HEIGHT + 0.16), style.format_bytes(kernel.bytes), size=10.5)
        if len(drawn) > 1:
            drawing.arrow(axes, drawn[-2].right, drawn[-1].left)

    if len(of_the_norm) == 2:
        sums, scale = of_the_norm
        above = top - 0.28
        _path(axes, [sums.top, (sums.top[0], above), (scale.top[0], above), scale.top], dashed=True)
        _dot(axes, (_SECOND_GEMM - 0.3, above), "r", new == "norm")
        drawing.label(axes, (scale.top[0] + 0.1, above + 0.04), "RMSNorm, in pieces", size=10.5, ha="left")
    return drawn


def _step(axes: Axes, step: Step, x: float, top: float, new: str | None) -> Box:
    if step.fusion is None:
        return drawing.box(axes, x, top, 1.1, _HEIGHT, step.text, solid=True)
    width = 0.5 if step.text == "× r" else 1.02
    if not step.joins:
        return drawing.box(axes, x, top, width, _HEIGHT, step.text, colour=style.ORANGE, dashed=True)
    newest = step.fusion == new
    return drawing.box(axes, x, top, width, _HEIGHT, step.text, colour=style.GREEN, solid=newest, bold=newest)


def _dot(axes: Axes, centre: Point, text: str, newest: bool) -> None:
    fill = style.GREEN if newest else style.tint(style.GREEN, 0.18)
    axes.add_patch(Circle(centre, 0.15, facecolor=fill, edgecolor=style.GREEN, linewidth=1.4, zorder=3.5))
    drawing.label(axes, centre, text, colour=style.PAPER if newest else style.INK, size=11, bold=newest)


def _path(axes: Axes, corners: list[Point], dashed: bool = False) -> None:
    xs, ys = zip(*corners[:-1], strict=True)
    axes.plot(xs, ys, color=style.MUTED, linewidth=1.6, linestyle="--" if dashed else "-")
    drawing.arrow(axes, corners[-2], corners[-1])


def _summary(launched: list[Kernel], unfused: list[Kernel]) -> str:
    tiny = sum(kernel.tiny for kernel in launched)
    large = len(launched) - tiny
    moved, before = (sum(kernel.bytes for kernel in choice) for choice in (launched, unfused))
    launches = f"{large} launch{'es' * (large > 1)}" + f" + {tiny} tiny" * (tiny > 0)
    return f"{launches}, {style.format_bytes(moved)}" + f" ({1 - moved / before:.0%} less)" * (moved < 0.995 * before)
