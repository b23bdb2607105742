"""A race's result in words and table cells. The text and the chart are both made from these."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from coda_mini.course.figures.style import format_bytes
from coda_mini.measure.records import FLOOR, Record

if TYPE_CHECKING:
    from coda_mini.measure.traffic import Traffic

NONE = "–"
COMPILED = "torch.compile"
TIE = 0.02  # times that differ by less than this fraction are called equal


@dataclass(frozen=True)
class Column:
    heading: str
    cells: Mapping[str, str]  # by contestant


@dataclass(frozen=True, repr=False)
class Race:
    """What a race found. As a cell's last line it draws itself; `print` gives the same as text."""

    record: Record | None  # the timings on show
    live: bool  # True: they were taken just now. False: they are recorded ones.
    counts: "Mapping[str, Traffic]" = field(default_factory=dict)  # counted in this run
    errors: Mapping[str, float] = field(default_factory=dict)  # in this run, against the first contestant
    size: str = ""  # of this run
    saving: tuple[str, str] | None = None
    remarks: Sequence[str] = ()
    chosen: str | None = None  # by `focus`
    shows_floor: bool = True

    def focus(self, name: str, control: str | None = None, *, floor: bool = True) -> "Race":
        """The same result, charted for one contestant: beside its control, the first contestant and torch.compile.

        `floor=False` draws plain bars, with no line for the bare GEMMs.
        """
        for wanted in (name, control or name):
            if wanted not in self.names:
                raise ValueError(f"There is no contestant {wanted!r}. They are {', '.join(map(repr, self.names))}.")
        return replace(self, chosen=name, saving=(control, name) if control else None, shows_floor=floor)

    @property
    def ms(self) -> dict[str, float]:
        """Median milliseconds, if they were measured now. Recorded ones are in `record.ms`."""
        return dict(self.record.ms) if self.record and self.live else {}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(self.record.contestants if self.record else ()), *self.counts]))

    @property
    def subject(self) -> str | None:
        """The contestant that the chart is about: the chosen or fused one, or else the best that is not PyTorch's."""
        if self.chosen:
            return self.chosen
        if self.saving:
            return self.saving[1]
        costs = self._costs
        challengers = [name for name in self.names[1:] if name in costs]
        own = [name for name in challengers if name != COMPILED]
        return min(reversed(own or challengers), key=costs.__getitem__, default=None)

    @property
    def bars(self) -> list[str]:
        """The contestants in the chart. One with no recorded time is never hidden: it is the learner's own."""
        if not self.chosen:
            return self.names
        wanted = {self.names[0], COMPILED, self.subject, *(self.saving or ())}
        return [name for name in self.names if name in wanted or name not in self._costs]

    @property
    def headline(self) -> str:
        """The result in one sentence: the subject against its control or the first contestant, and torch.compile."""
        subject, costs = self.subject, self._costs
        if subject is None or subject not in costs:
            return self.title
        baseline = self.saving[0] if self.saving else self.names[0]
        rivals = [name for name in dict.fromkeys([baseline, COMPILED]) if name in costs and name != subject]
        if not rivals or not all(costs[name] for name in (subject, *rivals)):
            return self.title
        if not self.record:
            share = costs[subject] / costs[baseline]
            return f"{subject} moves {'the same bytes' if share == 1 else f'{share:.0%} as many bytes'} as {baseline}"
        return f"{subject} is " + ", and ".join(_speed(self.record, subject, rival) for rival in rivals)

    @property
    def _costs(self) -> Mapping[str, float]:
        """What the bars show: times if there are any, and otherwise bytes."""
        return self.record.ms if self.record else {name: counted.bytes for name, counted in self.counts.items()}

    @property
    def title(self) -> str:
        if not self.record:
            return "Bytes counted now, on the CPU; nothing was timed"
        if self.live:
            return f"Timed now: {self.record.size}"
        return f"Recorded earlier, not timed here: {self.record.size}"

    @property
    def subtitle(self) -> str:
        return f"{self.record.label}; {self.record.method}" if self.record else self.size

    @property
    def columns(self) -> list[Column]:
        columns = []
        if record := self.record:
            spread = {name: f"{format_ms(low)} to {format_ms(high)}" for name, (low, high) in record.spread.items()}
            columns.append(Column("ms", {name: format_ms(ms) for name, ms in record.ms.items()}))
            columns.append(Column("interquartile range", spread))
            if FLOOR in record.ms:
                columns.append(Column("÷ floor", {n: f"{ms / record.ms[FLOOR]:.2f}" for n, ms in record.ms.items()}))
                columns.append(Column("GEMM ms", {name: format_ms(record.gemm_part(name)) for name in record.ms}))
            columns.append(Column("launches", {name: str(count) for name, count in record.launches.items()}))
            columns.append(Column("bytes", {name: format_bytes(count) for name, count in record.bytes.items()}))
        if self.counts and not self.live:
            now = " now" if record else ""  # on the CPU, beside a record taken at another size
            columns.append(Column(f"launches{now}", {name: str(t.launches) for name, t in self.counts.items()}))
            columns.append(Column(f"bytes{now}", {name: format_bytes(t.bytes) for name, t in self.counts.items()}))
        if record and record.peak_bytes:
            columns.append(Column("peak memory", {n: format_bytes(x) for n, x in record.peak_bytes.items()}))
        return columns

    @property
    def table(self) -> list[list[str]]:
        """A row of headings, and then a row for each contestant and for the floor."""
        columns = self.columns
        names = self.names + [FLOOR] * bool(self.record and FLOOR in self.record.ms)
        rows = ([name, *(column.cells.get(name, NONE) for column in columns)] for name in names)
        return [["", *(column.heading for column in columns)], *rows]

    @property
    def prediction(self) -> list[str]:
        """The saving that the bytes predict, beside the one that was measured."""
        if not self.saving:
            return []
        control, fused = self.saving
        if self.record and (saving := self.record.saving(control, fused)):
            quotient = f"{format_bytes(saving.bytes)} ÷ {format_bytes(self.record.bandwidth)}/s"
            return [
                f"Saving, {control} → {fused}: predicted {quotient} = {format_ms(saving.predicted_ms)} ms; "
                f"{'measured' if self.live else 'recorded'} {format_ms(saving.measured_ms)} ms."
            ]
        if control in self.counts and fused in self.counts:
            saved = format_bytes(self.counts[control].bytes - self.counts[fused].bytes)
            return [f"Saving, {control} → {fused}: {saved}. Divide that by a GPU's bandwidth to predict the time."]
        return []

    @property
    def notes(self) -> list[str]:
        notes = [*self.remarks, *(self.record.notes if self.record else ())]
        if len(self.errors) > 1:
            first, worst = next(iter(self.errors)), max(self.errors.values())
            how = f"to a relative error of {worst:.1e}" if worst else "exactly"
            notes.append(f"All that ran here agree with {first} {how}.")
        measured = [name for name, counted in self.counts.items() if any(row.measured for row in counted.rows)]
        if measured:
            notes.append(f"The interpreter measured the bytes of the Triton kernels in {', '.join(measured)}.")
        notes.append(f"{'All other bytes' if measured else 'Bytes'} are derived from shapes.")
        if self.record and (hidden := [name for name in self.record.contestants if name not in self.record.bytes]):
            notes.append(f"The launches of {', '.join(hidden)} cannot be counted.")
        return notes

    def __repr__(self) -> str:
        table = self.table
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table]
        return "\n".join([self.title, self.subtitle, *lines, *self.prediction, *self.notes])

    def folded_table(self) -> str:
        """Every number and note, as HTML that opens with a click."""

        def row(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, *body = self.table
        table = f"<thead>{row(head, 'th')}</thead><tbody>{''.join(row(cells, 'td') for cells in body)}</tbody>"
        notes = html.escape(" ".join([f"{self.subtitle}.", *self.notes]))
        return f"<details><summary>All the numbers</summary><table>{table}</table><p>{notes}</p></details>"


def _speed(record: Record, subject: str, rival: str) -> str:
    ratio = record.ms[rival] / record.ms[subject]
    low, high = record.spread[subject]
    if abs(ratio - 1) < TIE or low <= record.ms[rival] <= high:
        return f"level with {rival}"
    factor = max(ratio, 1 / ratio)
    return f"{factor:.{2 if factor < 2 else 1}f}× {'faster' if ratio > 1 else 'slower'} than {rival}"


def format_ms(ms: float) -> str:
    """Three figures or so: 0.0123, 0.412, 2.77, 31.9."""
    decimals = 4 if abs(ms) < 0.1 else 3 if abs(ms) < 1 else 2 if abs(ms) < 10 else 1
    return f"{ms:.{decimals}f}"
