"""The figures of lesson 12, "Backward, on paper"."""

import math

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from coda_mini.course.figures import drawing, style, widgets


def projection(x: Tensor) -> widgets.Explorer:
    """Show what RMSNorm's backward does to a gradient g, for a token `x` of two features. dx comes from autograd."""

    @style.drawing
    def draw(degrees: int) -> Figure:
        leaf = x.detach().flatten().double().requires_grad_()
        r = leaf.square().mean().rsqrt()
        x_hat = leaf * r
        angle = math.atan2(x_hat[1].item(), x_hat[0].item()) - math.radians(degrees)
        g = 1.1 * torch.tensor([math.cos(angle), math.sin(angle)], dtype=torch.float64)
        kept = torch.autograd.grad(x_hat, leaf, g)[0] / r.item()
        share = (kept.norm() / g.norm()).item()

        figure, axes = drawing.board(9, 4.3)

        def place(vector: Tensor) -> tuple[float, float]:
            return 2.0 + 1.05 * vector[0].item(), 2.75 - 1.05 * vector[1].item()

        origin, tip = place(0 * g), place(x_hat)
        axes.add_patch(Circle(origin, 1.05 * math.sqrt(2), fill=False, edgecolor=style.FAINT, linewidth=2.5))
        drawing.label(axes, (origin[0], origin[1] + 0.75), "every x̂ lies\non this circle", colour=style.MUTED, size=11)
        drawing.arrow(axes, origin, tip, colour=style.MUTED)
        drawing.label(axes, (tip[0] - 0.22, tip[1] + 0.25), "x̂", bold=True)
        drawing.arrow(axes, tip, place(x_hat + g), colour=style.BLUE, width=2.2)
        drawing.label(axes, place(x_hat + 1.16 * g), "g", bold=True, colour=style.BLUE)
        if share > 0.01:
            drawing.arrow(axes, tip, place(x_hat + kept), colour=style.GREEN, width=4)
        if share < 0.99:
            drawing.arrow(axes, place(x_hat + g), place(x_hat + kept), colour=style.ORANGE, dashed=True)

        key = [
            ("g: the gradient that arrives", style.BLUE, 2.2),
            ("− x̂ s / d: removes its part along x̂", style.ORANGE, 1.6),
            ("dx / r: what is left", style.GREEN, 4),
        ]
        for line, (text, colour, width) in enumerate(key):
            y = 1.0 + 0.5 * line
            drawing.arrow(axes, (4.5, y), (5.1, y), colour=colour, width=width, dashed=colour == style.ORANGE)
            drawing.label(axes, (5.25, y), text, ha="left")
        finding = f"s = {drawing.number(round((g @ x_hat).item(), 2))}, and {share:.0%} of g's length is left"
        drawing.label(axes, (4.5, 2.9), finding, ha="left", bold=True, size=13)
        figure.set_label(f"With g at {degrees}° to x̂, {finding}.")
        return figure

    return widgets.explore(draw, degrees=widgets.slider("angle from x̂ to g, in degrees", range(0, 181, 15), 45))


@style.drawing
def two_routes() -> Figure:
    """Taken from D, s is known too late and needs a pass of its own. Taken from dz, it is ready for D's epilogue."""
    figure, axes = drawing.board(10, 4.1)
    drawing.label(axes, (0.15, 0.22), "s from D: too late for the GEMM's epilogue", ha="left", bold=True, size=13)
    maker = drawing.box(axes, 0.3, 0.6, 1.9, 0.7, "the step that\nmakes dz", colour=style.MUTED)
    gemm = drawing.box(axes, 4.1, 0.6, 1.6, 0.7, "GEMM\nD = dz w", solid=True)
    norm = drawing.box(axes, 7.3, 0.6, 2.4, 0.7, "s = Σ D ⊙ γ ⊙ x̂,\nthen dx", colour=style.ORANGE, dashed=True)
    drawing.arrow(axes, maker.right, gemm.left, "dz")
    drawing.arrow(axes, gemm.right, norm.left, "D", colour=style.ORANGE, width=3)
    drawing.label(axes, (6.5, 1.2), "written, then read", size=10.5)

    drawing.label(axes, (0.15, 1.95), "s from dz: ready before the GEMM starts", ha="left", bold=True, size=13)
    drawing.box(axes, 0.3, 2.35, 1.9, 0.7, "the step that\nmakes dz", colour=style.MUTED)
    sums = drawing.box(axes, 2.2, 2.35, 1.1, 0.7, "Σ z ⊙ dz", colour=style.GREEN)
    gemm = drawing.box(axes, 4.1, 2.35, 1.6, 0.7, "GEMM\nD = dz w", solid=True)
    finish = drawing.box(axes, 5.7, 2.35, 1.1, 0.7, "dx", colour=style.GREEN)
    drawing.arrow(axes, sums.right, gemm.left, "dz")
    drawing.arrow(axes, sums.bottom, finish.bottom, bend=0.28, colour=style.GREEN, dashed=True)
    drawing.label(axes, (4.5, 3.8), "s: one number for each token", size=11)
    drawing.label(axes, (7.3, 2.7), "Boxes that touch are one\nkernel. D is never stored.", ha="left", size=11)
    return figure
