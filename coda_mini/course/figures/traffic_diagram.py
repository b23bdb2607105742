"""Kernels above, memory below, and an arrow for each matrix that is read or written: unfused, then fused."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style
from coda_mini.course.figures.drawing import Box

_WIDTH, _ROW_HEIGHT, _LEFT = 10, 2.25, 1.3
_HALF = 0.5  # of a matrix's box


@dataclass(frozen=True)
class Stage:
    """One kernel, and the matrices that it reads and writes."""

    text: str
    colour: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]


def compare(
    matrices: Sequence[str], unfused: Sequence[Stage], fused: Sequence[Stage]
) -> tuple[Figure, Axes, list[Box]]:
    """Draw both versions over the same `matrices`, given from left to right. Also return the fused kernels' boxes."""
    figure, axes = drawing.board(_WIDTH, 2 * _ROW_HEIGHT)
    gap = (_WIDTH - _LEFT - 0.1) / len(matrices)
    places = {name: _LEFT + (i + 0.5) * gap for i, name in enumerate(matrices)}
    gone = set(matrices) - {name for stage in fused for name in stage.reads + stage.writes}
    _version(axes, 0, "Unfused", places, unfused, gone)
    return figure, axes, _version(axes, _ROW_HEIGHT, "Fused", places, fused, gone)


def _version(
    axes: Axes, top: float, title: str, places: dict[str, float], stages: Sequence[Stage], gone: set[str]
) -> list[Box]:
    reads = [name for stage in stages for name in stage.reads]
    writes = [name for stage in stages for name in stage.writes]
    drawing.label(
        axes, (0.15, top + 0.22), f"{title}: {len(reads + writes)} reads and writes", ha="left", size=13, bold=True
    )
    drawing.label(axes, (0.15, top + 0.75), "kernels", ha="left", size=11, colour=style.MUTED)
    drawing.label(axes, (0.15, top + 1.8), "in HBM", ha="left", size=11, colour=style.MUTED)
    for name, x in places.items():
        used = name in reads + writes
        colour = style.FAINT if not used else style.ORANGE if name in gone else style.MUTED
        text = name if used else f"no {name}"
        drawing.box(axes, x - _HALF, top + 1.6, 2 * _HALF, 0.4, text, colour=colour, dashed=not used)

    boxes = []
    for stage in stages:
        xs = []
        for name in stage.reads + stage.writes:
            read = name in stage.reads
            # A matrix that one kernel writes and the next reads stands under the gap between them.
            xs.append(places[name] + (0.3 if read else -0.3) * (name in reads and name in writes))
            ends = [(xs[-1], top + 1.02), (xs[-1], top + 1.6)]
            start, end = reversed(ends) if read else ends
            drawing.arrow(axes, start, end, colour=style.ORANGE if name in gone else style.MUTED, width=2.4)
        left, right = min(xs) - 0.2, max(xs) + 0.2
        boxes.append(drawing.box(axes, left, top + 0.48, right - left, 0.54, stage.text, colour=stage.colour))
    return boxes
