"""The figures of lesson 06, "The first epilogue"."""

from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, traffic_diagram, widgets
from coda_mini.course.figures.traffic_diagram import Stage

DEPTHS = [2**power for power in range(6, 15)]
_BF16 = 2


@style.drawing
def round_trip() -> Figure:
    """Unfused, the product y is written to memory and read straight back. Fused, it never leaves the chip."""
    unfused = [Stage("GEMM", style.BLUE, ("a", "w"), ("y",)), Stage("+ bias, ReLU", style.ORANGE, ("y",), ("out",))]
    fused = [Stage("GEMM, then + bias and ReLU on each tile", style.GREEN, ("a", "w"), ("out",))]
    return traffic_diagram.compare(["a", "w", "y", "out"], unfused, fused)[0]


@style.drawing
def kinds() -> Figure:
    """For one tile of the accumulator, the part of a Row, a Col and a Tile input that the epilogue is given."""
    figure, axes = drawing.board(10, 2.9)
    cell, tile, rows, cols = 0.2, (4, 4), slice(4, 8), slice(4, 8)
    acc = drawing.matrix(axes, 2.5, 0.85, (8, 12), cell=cell, tile=tile, colour=style.MUTED)
    row = drawing.matrix(axes, 2.05, acc.y, (8, 1), cell=cell, tile=tile, colour=style.MUTED)
    col = drawing.matrix(axes, acc.x, 0.4, (1, 12), cell=cell, tile=tile, colour=style.MUTED)
    whole = drawing.matrix(axes, 5.5, acc.y, (8, 12), cell=cell, tile=tile, colour=style.MUTED)
    drawing.shade(axes, acc.cells(rows, cols), style.ORANGE)
    drawing.label(axes, acc.cells(rows, cols).centre, "acc", bold=True)
    for part in (row.cells(rows), col.cells(columns=cols), whole.cells(rows, cols)):
        drawing.shade(axes, part, style.BLUE, hatch="/////")
    drawing.label(axes, (acc.bottom[0], acc.bottom[1] + 0.2), "the product  [M, N]")
    drawing.label(axes, (col.top[0], col.y - 0.18), "Col  [N]: one value for each column")
    drawing.label(axes, (row.x - 0.12, row.centre[1]), "Row  [M]:\none value for\neach row", ha="right")
    drawing.label(axes, (whole.right[0] + 0.12, row.centre[1]), "Tile  [M, N]:\none value for\neach element", ha="left")
    return figure


def gain(M: int, N: int, bandwidth: float, rate: float) -> widgets.Explorer:
    """Estimate a GEMM's time, and that of a separate pass over its output, at a depth K of the learner's choice."""

    def seconds(K: int) -> tuple[float, float]:
        # At small K a GEMM waits for memory like any other kernel.
        gemm = max(2 * M * N * K / rate, (M * K + N * K + M * N) * _BF16 / bandwidth)
        return gemm, 2 * M * N * _BF16 / bandwidth

    def share(K: int) -> float:
        gemm, rest = seconds(K)
        return rest / (gemm + rest)

    @style.drawing
    def draw(K: int) -> Figure:
        figure, (bars, curve) = style.subplots(10, 3.2, ncols=2)
        gemm, rest = (1e3 * time for time in seconds(K))
        bars.barh(["unfused", "fused"], gemm, 0.55, color=style.BLUE, label=f"GEMM: {gemm:.2f} ms")
        bars.barh("unfused", rest, 0.55, left=gemm, label=f"second kernel: {rest:.2f} ms", **style.HATCHED)
        bars.set(xlabel="estimated time (ms)", ylim=(1.5, -1), title=f"At K = {K:,}, fusion saves {share(K):.0%}")
        bars.legend(loc="upper left", ncols=2, borderaxespad=0, columnspacing=1, handlelength=1.4)
        curve.plot(DEPTHS, [100 * share(depth) for depth in DEPTHS], color=style.GREEN, marker="o", markersize=4)
        curve.plot(K, 100 * share(K), color=style.INK, marker="o", markersize=13, fillstyle="none", markeredgewidth=2)
        curve.set(xscale="log", xlabel="K", ylabel="time saved (%)", ylim=(0, 75), title="An estimate, not a timing")
        curve.set_xticks(DEPTHS[::2], [f"{depth:,}" for depth in DEPTHS[::2]])
        curve.minorticks_off()
        figure.set_label(f"At K = {K:,}, fusion is estimated to save {share(K):.0%} of the time.")
        return figure

    return widgets.explore(draw, K=widgets.slider("K", DEPTHS, 2048))
