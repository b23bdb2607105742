"""The figure of lesson 11, "The whole block"."""

from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style

_LAYER = ["norm", "Q, K, V", "attention", "output", "norm", "gate, up", "down"]
_GEMMS = {"Q, K, V", "output", "gate, up", "down"}


@style.drawing
def two_cuts() -> Figure:
    """A layer ends between the down GEMM and the next norm, which cuts that norm's pieces apart. A block does not."""
    figure, axes = drawing.board(10, 3.3)
    boxes, x = [], 0.12
    for name in _LAYER + _LAYER[:3]:
        width = 0.62 if name == "norm" else 0.96
        colour = style.BLUE if name in _GEMMS else style.GREEN if name == "norm" else style.MUTED
        boxes.append(drawing.box(axes, x, 1.2, width, 0.55, name, colour=colour, solid=name in _GEMMS, size=11))
        x += width + 0.13
    for norm in (4, 7):
        before, after = boxes[norm - 1].bottom, boxes[norm + 1].bottom
        drawing.arrow(axes, before, after, bend=0.35, colour=style.GREEN, dashed=True)
        drawing.label(axes, (boxes[norm].centre[0], 2.25), "h and Σx²", size=11)

    def bracket(first: int, last: int, y: float, tick: float, text: str, colour: str) -> None:
        left, right = boxes[first].x - 0.06, boxes[last].right[0] + 0.06
        axes.plot([left, left, right, right], [y + tick, y, y, y + tick], color=colour)
        drawing.label(axes, ((left + right) / 2, y - 0.22 * (1 if tick > 0 else -1)), text, bold=True)

    bracket(0, 6, 0.6, 0.5, "a layer, as transformers has it", style.RED)
    bracket(3, 8, 2.65, -0.8, "a block: from one attention to the next", style.GREEN)
    drawing.label(axes, (boxes[7].x + 0.05, 0.8), "this cut splits a norm in two", ha="left", size=11, colour=style.RED)
    return figure
