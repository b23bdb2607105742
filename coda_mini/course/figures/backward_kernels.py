"""The figures of lesson 13, "Backward, in kernels"."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from coda_mini.course.figures import drawing, style, widgets

WIDTHS = [32, 128, 512, 2048]
_LOOKS: list[dict[str, Any]] = [
    {"color": style.BLUE},
    {"color": style.GREEN, "linestyle": "none", "marker": "o", "zorder": 3},
    {"color": style.RED, "linestyle": "none", "marker": "s", "fillstyle": "none", "markersize": 11},
]


@style.drawing
def plan() -> Figure:
    """The MLP forward and backward: each forward GEMM gives two backward ones, and one of each two has an epilogue."""
    figure, axes = drawing.board(10, 4.5)
    for y, title in [(0.3, "Forward"), (1.85, "Backward"), (3.45, "The weights")]:
        drawing.label(axes, (0.1, y), title, ha="left", bold=True, size=13)

    def kernel(x: float, y: float, gemm: str, epilogue: str, backward: bool) -> drawing.Box:
        drawing.box(axes, x + 1.5 * backward, y, 1.5, 0.65, gemm, solid=True, size=11)
        drawing.box(axes, x + 1.5 * (not backward), y, 1.5, 0.65, epilogue, colour=style.GREEN, bold=backward, size=11)
        return drawing.Box(x, y, 3.0, 0.65)

    up = kernel(1.4, 0.5, "h @ w_up.T", "× r, SwiGLU", False)
    down = kernel(5.8, 0.5, "y @ w_down.T", "+ x", False)
    drawing.arrow(axes, (0.4, up.left[1]), up.left, "h")
    drawing.arrow(axes, up.right, down.left, "y")
    drawing.arrow(axes, down.right, (9.8, down.right[1]), "out")

    second = kernel(1.4, 2.05, "dz @ w_up", "RMSNorm\nbackward", True)
    first = kernel(5.8, 2.05, "d_out @ w_down", "SwiGLU\nbackward", True)
    drawing.arrow(axes, (9.8, first.right[1]), first.right, "d_out")
    drawing.arrow(axes, first.left, second.right, "dz, s")
    drawing.arrow(axes, second.left, (0.4, second.left[1]), "dx, dγ")
    drawing.arrow(axes, (3.9, up.bottom[1]), (6.3, first.y), dashed=True)
    drawing.label(axes, (5.3, 1.45), "z is kept", ha="left", size=11)

    dw_up = drawing.box(axes, 1.6, 3.65, 3.0, 0.6, "dw_up = dz.T @ normed", solid=True, size=11)
    drawing.box(axes, 5.8, 3.65, 3.0, 0.6, "dw_down = d_out.T @ y", solid=True, size=11)
    drawing.arrow(axes, (2.3, second.bottom[1]), (2.3, dw_up.y), "normed")
    drawing.arrow(axes, (5.1, first.left[1]), (4.3, dw_up.y), "dz")
    drawing.arrow(axes, (9.3, first.right[1]), (8.5, dw_up.y), "d_out")
    return figure


def slips(errors: Callable[[str, int], Mapping[str, float]], names: Sequence[str]) -> widgets.Explorer:
    """Chart `errors(slip, d)`, each gradient's relative error, beside that with the first of `names`: no bug."""

    @style.drawing
    def draw(slip: str, d: int) -> Figure:
        got, right = errors(slip, d), errors(names[0], d)
        figure, axes = style.subplots(9, 3.2)
        for row, (name, error) in enumerate(got.items()):
            wrong = error > 1.5 * right[name]
            axes.barh(row, error, 0.6, color=style.tint(style.RED if wrong else style.GREEN, 0.6), hatch="//" * wrong)
            axes.text(max(error, right[name]) * 1.15, row, f"{error:.2%}" + ", wrong" * wrong, va="center")
        axes.scatter(list(right.values()), range(len(right)), marker="|", s=500, color=style.INK, zorder=3)
        axes.set_yticks(range(len(got)), list(got))
        axes.set(xscale="log", xlim=(1e-4, 10), ylim=(len(got) - 0.5, -0.5), title=f"{slip}, d = {d}")
        axes.set_xlabel("relative error against fp64; the black mark is rounding alone")
        figure.set_label(f"{slip}, d = {d}: " + ", ".join(f"{name} {error:.2%}" for name, error in got.items()))
        return figure

    return widgets.explore(draw, slip=widgets.choice("bug", names, names[1]), d=widgets.slider("d", WIDTHS, 128))


@style.drawing
def curves(losses: Mapping[str, Sequence[float]]) -> Figure:
    """The loss at each step of training, for up to three versions: eager, ours, and one with a bug."""
    figure, axes = style.subplots(9, 3.4)
    for index, (name, values) in enumerate(losses.items()):
        axes.plot(range(1, len(values) + 1), values, label=name, **_LOOKS[index])
    axes.set(xlabel="step", ylabel="cross-entropy loss", ylim=(-0.2, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y")
    axes.legend()
    ends = ", ".join(f"{name} from {values[0]:.2f} to {values[-1]:.2f}" for name, values in losses.items())
    figure.set_label(f"The loss goes: {ends}.")
    return figure
