"""The figures of lesson 18, "Let a machine write it"."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from coda_mini.course.figures import drawing, style, widgets


@style.drawing
def loop() -> Figure:
    """A proposer writes candidates, the verifier judges them, and the best three and all the reports go back."""
    figure, axes = drawing.board(10, 3.1)
    steps = [
        ("Propose", "write candidates", style.ORANGE),
        ("Verify", "right, against fp64?", style.BLUE),
        ("Profile", "bytes, and time", style.BLUE),
        ("Keep", "the best three", style.BLUE),
    ]
    boxes = []
    for place, (name, work, colour) in enumerate(steps):
        box = drawing.box(axes, 0.2 + 2.55 * place, 1.1, 1.95, 0.85, colour=colour, dashed=not place)
        drawing.label(axes, (box.centre[0], box.y + 0.27), name, bold=True, size=13)
        drawing.label(axes, (box.centre[0], box.y + 0.6), work, size=11)
        boxes.append(box)
    propose, verify, profile, keep = boxes
    for start, end, text in [(propose, verify, ""), (verify, profile, "yes"), (profile, keep, "")]:
        drawing.arrow(axes, start.right, end.left, text)

    axes.plot([keep.top[0], keep.top[0], propose.top[0]], [keep.y, 0.5, 0.5], color=style.MUTED, linewidth=1.6)
    drawing.arrow(axes, (propose.top[0], 0.49), propose.top)
    drawing.label(axes, (5, 0.3), "the next round: their code and their reports", size=11)
    axes.plot(
        [verify.bottom[0]] * 2 + [propose.bottom[0]], [verify.bottom[1], 2.5, 2.5], color=style.RED, linewidth=1.6
    )
    drawing.arrow(axes, (propose.bottom[0], 2.51), propose.bottom, colour=style.RED)
    drawing.label(axes, (2.45, 2.7), "no, and the reason", colour=style.RED, size=11)
    winner = drawing.box(axes, keep.x, 2.5, keep.width, 0.45, "the winner", colour=style.GREEN, solid=True)
    drawing.arrow(axes, keep.bottom, winner.top)
    drawing.label(axes, (keep.bottom[0] - 0.12, 2.22), "at the end, judge them afresh", size=11, ha="right")
    return figure


def progress(attempts: Sequence[Any]) -> widgets.Explorer:
    """Plot a search's `attempts` in order, above the code of the one that a slider picks."""
    if not any(attempt.report.accepted for attempt in attempts):
        raise ValueError("No attempt was accepted, so there is no progress to plot. Read the attempts' reports.")
    bodies = {attempt.number: _body(attempt.proposal.source) for attempt in attempts}
    code_height = 0.5 + 0.185 * max(map(len, bodies.values()))

    @style.drawing
    def draw(chosen: Any) -> Figure:
        figure, (chart, code) = style.subplots(10, 2.8 + code_height, nrows=2, height_ratios=[2.1, code_height])
        _chart(chart, attempts, chosen)
        verdict = "accepted" if chosen.report.accepted else f"rejected ({chosen.report.reason})"
        title = f"{chosen.number}. {chosen.proposal.note.replace('`', '')}: {verdict}"
        plain: dict[str, Any] = {"parse_math": False, "va": "top", "transform": code.transAxes, "in_layout": False}
        code.text(0, 1, title, weight="bold", color=style.INK if chosen.report.accepted else style.RED, **plain)
        code.text(0, 1 - 0.33 / code_height, "\n".join(bodies[chosen.number]), family="monospace", size=10.5, **plain)
        code.set_axis_off()
        figure.set_label(f"The search's progress. Proposal {title}")
        return figure

    return widgets.explore(draw, chosen=widgets.slider("proposal", {str(one.number): one for one in attempts}))


def _body(source: str) -> list[str]:
    """The lines of `candidate` after its first, folded to fit."""
    lines = source.rpartition("def candidate")[2].splitlines()[1:]
    lines = textwrap.dedent("\n".join(lines)).splitlines()
    return [part for line in lines for part in textwrap.wrap(line, 96, subsequent_indent="    ")][:14]


def _chart(axes: Axes, attempts: Sequence[Any], chosen: Any) -> None:
    timed = any(attempt.report.ms for attempt in attempts)
    numbers = [attempt.number for attempt in attempts]
    costs = [attempt.cost / (1 if timed else 1000) for attempt in attempts]
    top = 1.3 * max(cost for cost in costs if cost < math.inf)
    axes.axvspan(chosen.number - 0.4, chosen.number + 0.4, color=style.tint(style.ORANGE))
    best = [min(costs[: count + 1]) for count in range(len(costs))]
    axes.step(numbers, best, where="post", color=style.GREEN, label="best so far")
    axes.plot(numbers, costs, "o", color=style.BLUE, label="accepted")
    rejected = [attempt.number for attempt in attempts if not attempt.report.accepted]
    axes.plot(rejected, [top] * len(rejected), "X", color=style.RED, markersize=10, label="rejected")
    ticks = [tick for tick in MaxNLocator(4).tick_values(0, top) if tick < 0.87 * top]
    axes.set_yticks([*ticks, top], [*(f"{tick:g}" for tick in ticks), "no score"])
    axes.set(xticks=numbers, xlim=(numbers[0] - 0.5, numbers[-1] + 0.5), ylim=(0, 1.1 * top), xlabel="proposal")
    axes.set_ylabel("time ÷ the floor's" if timed else "bytes moved (kB)")
    axes.set_title(f"Timed on {chosen.report.card}" if timed else "Counted, not timed: there is no GPU")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
