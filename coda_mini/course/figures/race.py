"""The chart of one race, and the chart of a suite of benchmarks."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from coda_mini.course.figures import drawing, style
from coda_mini.course.race_table import NONE, Race, format_ms
from coda_mini.measure.records import FLOOR, Record

WIDTH, MARGIN, ROW, COLUMN = 10.0, 0.15, 0.38, 0.85  # inches
BAR = 0.62  # of a row
GEMM: dict[str, Any] = {"facecolor": style.BLUE, "edgecolor": style.BLUE}
FLOOR_LINE: dict[str, Any] = {"color": style.GREEN, "linestyle": "--", "linewidth": 1.8}
WHISKER: dict[str, Any] = {"color": style.INK, "linewidth": 1.5, "marker": "|", "markersize": 7}


@style.drawing
def race_chart(race: Race) -> Figure:
    """A bar for each contestant, with its numbers beside it."""
    names, columns, record = race.names, race.columns, race.record
    beside = any(column.counted_now for column in columns)
    notes = textwrap.wrap(" ".join(race.notes), 135)
    top = 1.2 if beside else 1.0
    bottom = top + ROW * max(len(names), 1)
    footer = bottom + (0.95 if record else 0.7)
    height = footer + 0.3 * len(race.prediction) + 0.19 * len(notes) + 0.05
    figure, sheet = drawing.board(WIDTH, height)
    figure.set_label(f"{race.title}. A bar for each of {', '.join(names)}.")

    def write(x: float, y: float, text: str, ha: str = "left", **more: Any) -> None:
        drawing.label(sheet, (x, y), text, ha=ha, parse_math=False, **more)  # a name may hold dollar signs

    write(MARGIN, 0.22, race.title, size=13, bold=True)
    write(MARGIN, 0.5, race.subtitle, size=10.5, colour=style.MUTED)
    labels = [name if len(name) <= 26 else name[:25] + "…" for name in names]
    left = MARGIN + 0.15 + 0.1 * max(map(len, labels), default=0)
    right = WIDTH - MARGIN - COLUMN * len(columns)
    for row, label in enumerate(labels):
        write(left - 0.1, top + (row + 0.5) * ROW, label, "right")
    for i, column in enumerate(columns, 1):
        write(right + i * COLUMN, top - 0.14, column.heading, "right", size=10.5, colour=style.MUTED)
        for row, name in enumerate(names):
            write(right + i * COLUMN, top + (row + 0.5) * ROW, column.cells.get(name, NONE), "right", size=11)
    if beside:
        divide = WIDTH - MARGIN - 2 * COLUMN + 0.1
        sheet.plot([divide, divide], [top - 0.5, bottom], color=style.MUTED, linewidth=1)
        write(divide - 0.1, top - 0.38, "recorded", "right", size=10.5, bold=True)
        write(WIDTH - MARGIN, top - 0.38, "counted now", "right", size=10.5, bold=True)
    for line in race.prediction:
        write(MARGIN, footer + 0.08, line, size=11.5)
        footer += 0.3
    write(MARGIN, footer, "\n".join(notes), size=9.5, colour=style.MUTED, va="top")

    axes = figure.add_axes((left / WIDTH, 1 - bottom / height, (right - left) / WIDTH, (bottom - top) / height))
    axes.set(ylim=(max(len(names), 1) - 0.5, -0.5), yticks=[])
    if record:
        _time_bars(axes, record, names, 1.0)
        axes.set_xlabel("time (ms)", size=11, labelpad=1)
        floor = f"floor: bare cuBLAS, {format_ms(record.ms[FLOOR])} ms" if FLOOR in record.ms else None
        _legend(figure, (bottom + 0.7) / height, floor)
    else:
        axes.barh(range(len(names)), [race.counts[name].bytes for name in names], BAR, **style.HATCHED)
        axes.xaxis.set_major_formatter(lambda count, _: style.format_bytes(count))
        axes.locator_params(axis="x", nbins=5)
        axes.set_xlabel("bytes read and written", size=11, labelpad=1)
    return figure


@style.drawing
def suite_chart(records: Sequence[Record]) -> Figure:
    """Each contestant's time as a multiple of the bare cuBLAS GEMMs', for each benchmark case."""
    across = min(len(records), 3 if len(records) != 4 else 2)
    down = -(-len(records) // across)
    panel = 1.15 + 0.3 * max(len(record.contestants) for record in records)
    height = down * panel + 0.9
    figure, grid = style.subplots(WIDTH, height, nrows=down, ncols=across, squeeze=False)
    figure.set_layout_engine("constrained", rect=(0, 0.35 / height, 1, 1 - 0.7 / height))
    for axes in grid.flat[len(records) :]:
        axes.set_axis_off()
    for axes, record in zip(grid.flat, records, strict=False):
        names, floor = record.contestants, record.ms[FLOOR]
        _time_bars(axes, record, names, floor)
        ends = [max(record.spread[name][1] / floor, 1) for name in names]
        for row, (name, end) in enumerate(zip(names, ends, strict=True)):
            axes.annotate(f"{record.ms[name] / floor:.2f}", (end, row), (5, 0), textcoords="offset points", va="center")
        axes.set(xlim=(0, 1.3 * max(ends)), ylim=(len(names) - 0.5, -0.5))
        axes.set_xlabel(
            f"time ÷ floor ({format_ms(floor)} ms)\n{textwrap.fill(record.size, 24 * 3 // across)}", size=10
        )
        axes.set_yticks(range(len(names)), names)
        axes.set_title(record.case, size=12)
    labels = "; ".join(dict.fromkeys(record.label for record in records))
    figure.text(MARGIN / WIDTH, 1 - 0.18 / height, f"Shorter is faster. {labels}", va="center", size=11)
    _legend(figure, 1 - 0.2 / height, "floor: bare cuBLAS")
    return figure


def _time_bars(axes: Axes, record: Record, names: Sequence[str], unit: float) -> None:
    for row, name in enumerate(names):
        if name not in record.ms:
            axes.annotate("not recorded", (0, row), (5, 0), textcoords="offset points", va="center", color=style.MUTED)
            continue
        gemm, total = record.gemm_part(name) / unit, record.ms[name] / unit
        axes.barh(row, gemm, BAR, **GEMM)
        axes.barh(row, total - gemm, BAR, left=gemm, **style.HATCHED)
        axes.plot([ms / unit for ms in record.spread[name]], [row, row], **WHISKER)
    if FLOOR in record.ms:
        axes.axvline(record.ms[FLOOR] / unit, **FLOOR_LINE)
    axes.set_xlim(left=0)


def _legend(figure: Figure, depth: float, floor: str | None) -> None:
    handles = [Patch(**GEMM), Patch(**style.HATCHED), Line2D([], [], **FLOOR_LINE), Line2D([], [], **WHISKER)]
    labels = ["its GEMMs alone", "the rest", floor or "", "middle half of the rounds"]
    if floor is None:  # a race with no GEMM in it
        handles, labels = handles[-1:], labels[-1:]
    place = (MARGIN / WIDTH, 1 - depth)
    figure.legend(handles, labels, loc="center left", bbox_to_anchor=place, ncols=4, numpoints=2, fontsize=10.5)
