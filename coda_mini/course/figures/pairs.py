"""The figures of lesson 08, "SwiGLU"."""

from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, widgets

_FFN = 8
_RUNS = {"all gates, then all ups": _FFN, "four of each by turns": 4, "two of each by turns": 2, "one of each": 1}
_COLOURS = {"g": style.BLUE, "u": style.PURPLE}


def _columns(run: int) -> list[str]:
    """The columns' names, when `run` gates and `run` ups come by turns."""
    return [f"{kind}{first + i}" for first in range(0, _FFN, run) for kind in "gu" for i in range(run)]


@style.drawing
def _meeting(run: int, width: int) -> Figure:
    names = _columns(run)
    figure, axes = drawing.board(10, 3.5)
    grid = drawing.matrix(axes, 0.36, 2.2, [names], cell=(0.58, 0.5), tile=(1, width), colour=style.INK, size=12)
    for column, name in enumerate(names):
        drawing.shade(axes, grid.cells(0, column), _COLOURS[name[0]], outline=False)
    for tile, first in enumerate(range(0, len(names), width)):
        span = grid.cells(0, slice(first, first + width))
        drawing.box(axes, span.x + 0.04, 2.85, span.width - 0.08, 0.4, f"program {tile}", colour=style.MUTED, size=11)

    met = 0
    for j in range(_FFN):
        gate, up = names.index(f"g{j}"), names.index(f"u{j}")
        together = gate // width == up // width
        met += together
        colour, bend = style.GREEN if together else style.RED, -0.9 if run == 1 else -0.55
        drawing.arrow(
            axes, grid.cells(0, gate).top, grid.cells(0, up).top, colour=colour, bend=bend, dashed=not together
        )
    finding = f"{met} of {_FFN} gates are in the same tile as their up"
    drawing.label(axes, (grid.x, 0.25), finding, ha="left", size=14, bold=True)
    drawing.label(axes, (grid.x, 0.58), "One row of z. Solid arrow: same tile. Dashed arrow: another tile.", ha="left")
    figure.set_label(f"With tiles {width} wide and the columns in the order {' '.join(names)}, {finding}.")
    return figure


def meeting() -> widgets.Explorer:
    """Which gates share a tile with their up, for each order of the columns and each width of tile."""
    return widgets.explore(
        _meeting, run=widgets.choice("order", _RUNS), width=widgets.slider("TILE_N", [2, 4, 8, 16], 8)
    )


@style.drawing
def splitting() -> Figure:
    """One row of a tile is reshaped into pairs, split into gates and ups, and stored in half as many columns."""
    figure, axes = drawing.board(10, 2.9)
    numbers = range(4, 8)

    def draw(x: float, y: float, names: list[list[str]], title: str) -> drawing.Grid:
        grid = drawing.matrix(axes, x, y, names, title=title, colour=style.INK)
        for row, line in enumerate(names):
            for column, name in enumerate(line):
                drawing.shade(axes, grid.cells(row, column), _COLOURS.get(name[0], style.GREEN), outline=False)
        return grid

    acc = draw(0.15, 1.3, [[f"{kind}{j}" for j in numbers for kind in "gu"]], "a row of acc, in tile 1")
    folded = draw(4.25, 0.7, [[f"g{j}", f"u{j}"] for j in numbers], "[4, 2]")
    gate, up = (draw(5.9, y, [[f"{name[0]}{j}" for j in numbers]], name) for name, y in [("gate", 0.7), ("up", 1.9)])
    out = draw(8.25, 1.3, [[f"o{j}" for j in numbers]], "out")
    for grid, first, name in [(acc, 8, "cols"), (out, 4, "pairs")]:
        for column in range(grid.columns):
            drawing.label(axes, (grid.cells(0, column).centre[0], 1.88), str(first + column), size=11)
        drawing.label(axes, (grid.centre[0], 2.18), name, bold=True)
    drawing.arrow(axes, acc.right, folded.left, "reshape")
    drawing.label(axes, (5.65, 1.5), "split", size=11)
    for half in (gate, up):
        drawing.arrow(axes, folded.right, half.left)
        drawing.arrow(axes, half.right, out.left)
    return figure
