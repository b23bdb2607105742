"""The chart of one race, and the chart of a suite of benchmarks."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from coda_mini.course.figures import drawing, style
from coda_mini.course.race_table import Race, format_ms
from coda_mini.measure.records import FLOOR, Record

WIDTH, MARGIN, ROW = 10.0, 0.15, 0.5  # inches
COLUMNS = (1.15, 1.35, 1.4)  # inches for each figure beside a bar
BAR = 0.62  # of a row
GEMM: dict[str, Any] = {"facecolor": style.BLUE, "edgecolor": style.BLUE}
FLOOR_LINE: dict[str, Any] = {"color": style.GREEN, "linestyle": "--", "linewidth": 1.8}
WHISKER: dict[str, Any] = {"color": style.INK, "linewidth": 1.5, "marker": "|", "markersize": 7}


class RaceResult(Race):
    """What `coda.race` returns. As a cell's last line it is the chart, with the table folded under it."""

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = race_chart(self)._repr_mimebundle_()
        return data | {"text/plain": repr(self)}, metadata

    def _ipython_display_(self) -> None:
        """Two outputs, since a notebook shows only one form of each."""
        from IPython.display import publish_display_data

        publish_display_data(*self._repr_mimebundle_())
        publish_display_data({"text/html": self.folded_table(), "text/plain": ""})


@style.drawing
def race_chart(race: Race) -> Figure:
    """The result as a title, over a few bars. The contestant that the title is about is marked."""
    names, record = race.bars, race.record
    title, source = textwrap.wrap(race.headline, 88), _source_lines(race)
    footnotes = [line for note in _footnotes(race) for line in textwrap.wrap(note, 112)]
    has_floor = bool(record and FLOOR in record.ms and race.shows_floor)
    top = 0.25 + 0.28 * len(title) + 0.2 * len(source)
    bottom = top + ROW * max(len(names), 1)
    footer = bottom + (0.5 if has_floor else 0.1)
    height = footer + 0.24 * len(footnotes) + 0.08
    figure, sheet = drawing.board(WIDTH, height)
    figure.set_label(f"{race.headline}. A bar for each of {', '.join(names)}.")

    def write(x: float, y: float, lines: list[str], **more: Any) -> None:
        options: dict[str, Any] = {
            "ha": "left",
            "va": "top",
            "parse_math": False,
        } | more  # a name may hold dollar signs
        drawing.label(sheet, (x, y), "\n".join(lines), **options)

    write(MARGIN, 0.1, title, size=13.5, bold=True)
    write(MARGIN, 0.14 + 0.28 * len(title), source, size=10.5, colour=style.MUTED)
    write(MARGIN, footer, footnotes, size=11, linespacing=1.5)

    labels = [name if len(name) <= 26 else name[:25] + "…" for name in names]
    figures = {name: _figures(race, name) for name in names}
    columns = max(map(len, figures.values()), default=0)
    left, right = MARGIN + 0.45 + 0.115 * max(map(len, labels), default=0), WIDTH - MARGIN - sum(COLUMNS[:columns])
    for row, (name, label) in enumerate(zip(names, labels, strict=True)):
        y, marked = top + row * ROW, name == race.subject
        if marked:
            band = Rectangle((MARGIN, y), WIDTH - 2 * MARGIN, ROW, color=style.tint(style.GREEN, 0.16), linewidth=0)
            sheet.add_patch(band)
        level: dict[str, Any] = {"ha": "right", "va": "center", "size": 13, "bold": marked}
        write(left - 0.12, y + ROW / 2, ["▶ " * marked + label], **level)
        for column, text in enumerate(figures[name]):
            lesser = {"size": 12, "bold": False} if column else {}
            write(right + sum(COLUMNS[: column + 1]) - 0.08, y + ROW / 2, [text], **level | lesser)

    axes = figure.add_axes((left / WIDTH, 1 - bottom / height, (right - left) / WIDTH, (bottom - top) / height))
    axes.set_axis_off()
    if record:
        _time_bars(axes, record, names, 1.0, split=has_floor, whiskers=False)
    else:
        axes.barh(range(len(names)), [race.counts[name].bytes for name in names], BAR, **style.HATCHED)
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    if record and has_floor:
        floor = f"floor: the GEMMs in cuBLAS, {format_ms(record.ms[FLOOR])} ms"
        timed = [name for name in names if name in record.ms]
        visible = 0.01 * max((record.ms[name] for name in timed), default=0)  # a thinner part gets no entry
        has_rest = any(record.ms[name] - record.gemm_part(name) > visible for name in timed)
        _legend(figure, (bottom + 0.25) / height, floor, split=has_rest)
    return figure


def _source_lines(race: Race, width: int = 118) -> list[str]:
    """Where the bars come from. A recorded time must never pass for the time of the learner's own edit."""
    if not race.record:
        source, size = f"{race.title}.", race.size
    elif race.live:
        source, size = f"Timed now on {race.record.gpu}.", race.record.size
    else:
        source, size = f"Recorded from the course's code on {race.record.gpu}, not timed here.", race.record.size
    if len(source) + len(size) < width:
        return [f"{source} {size}"]
    return textwrap.wrap(source, width) + textwrap.wrap(size, width)


def _footnotes(race: Race) -> list[str]:
    """What must not be folded away: the prediction, warnings about the timing, and why there is none."""
    if not race.record:
        return [*race.prediction, *race.remarks]
    saving = race.record.saving(*race.saving) if race.saving else None
    return [*(race.prediction if saving and saving.bytes else ()), *race.record.notes]


def _figures(race: Race, name: str) -> list[str]:
    """A bar's length, and how near that is to the limit: cuBLAS where there are GEMMs, or else the bandwidth."""
    record = race.record
    if not record:
        launches = race.counts[name].launches
        return [style.format_bytes(race.counts[name].bytes), f"{launches} launch{'es' * (launches != 1)}"]
    if name not in record.ms:
        return []
    ms = record.ms[name]
    figures = [f"{format_ms(ms)} ms"]
    if not race.shows_floor:
        return figures
    if FLOOR in record.ms:
        figures.append(f"{ms / record.ms[FLOOR]:.2f} × floor")
        if record.flops:
            figures.append(f"{record.flops / ms / 1e9:,.0f} TFLOP/s")
    elif name in record.bytes:
        figures.append(f"{record.bytes[name] / ms / 1e6:,.0f} GB/s")
    return figures


@style.drawing
def suite_chart(records: Sequence[Record]) -> Figure:
    """Each contestant's time as a multiple of the bare cuBLAS GEMMs', for each benchmark case."""
    across = min(len(records), 3 if len(records) != 4 else 2)
    down = -(-len(records) // across)
    panel = 1.15 + 0.3 * max(len(record.contestants) for record in records)
    labels = dict.fromkeys(record.label for record in records)  # a line each, if the cases come from several runs
    caption_height = 0.2 * len(labels)
    height = down * panel + 0.7 + caption_height
    figure, grid = style.subplots(WIDTH, height, nrows=down, ncols=across, squeeze=False)
    figure.set_layout_engine("constrained", rect=(0, 0.35 / height, 1, 1 - (0.5 + caption_height) / height))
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
    caption = "Shorter is faster. " + "\nand ".join(labels)
    figure.text(MARGIN / WIDTH, 1 - 0.1 / height, caption, va="top", size=11)
    _legend(figure, 1 - 0.2 / height, "floor: bare cuBLAS", whiskers=True)
    return figure


def _time_bars(
    axes: Axes, record: Record, names: Sequence[str], unit: float, *, split: bool = True, whiskers: bool = True
) -> None:
    """With `split`, a bar is solid as far as its GEMMs alone would take, and a line marks the floor."""
    for row, name in enumerate(names):
        if name not in record.ms:
            axes.annotate("not recorded", (0, row), (5, 0), textcoords="offset points", va="center", color=style.MUTED)
            continue
        total = record.ms[name] / unit
        solid = record.gemm_part(name) / unit if split else total
        axes.barh(row, solid, BAR, **GEMM)
        if total > solid:
            axes.barh(row, total - solid, BAR, left=solid, **style.HATCHED)
        if whiskers:
            axes.plot([ms / unit for ms in record.spread[name]], [row, row], **WHISKER)
    if split:
        axes.axvline(record.ms[FLOOR] / unit, **FLOOR_LINE)
    axes.set_xlim(left=0)


def _legend(figure: Figure, depth: float, floor: str, *, split: bool = True, whiskers: bool = False) -> None:
    entries: dict[str, Any] = {"its GEMMs alone": Patch(**GEMM), "the rest": Patch(**style.HATCHED)} if split else {}
    entries[floor] = Line2D([], [], **FLOOR_LINE)
    if whiskers:
        entries["interquartile range"] = Line2D([], [], **WHISKER)
    options: dict[str, Any] = {"loc": "center left", "ncols": 4, "numpoints": 2, "fontsize": 10.5}
    figure.legend(entries.values(), entries.keys(), bbox_to_anchor=(MARGIN / WIDTH, 1 - depth), **options)
