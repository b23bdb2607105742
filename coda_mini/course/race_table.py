"""A race's result in words and table cells. The text and the chart are both made from these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from coda_mini.course.figures.style import format_bytes
from coda_mini.measure.records import FLOOR, Record

if TYPE_CHECKING:
    from coda_mini.measure.traffic import Traffic

NONE = "–"


@dataclass(frozen=True)
class Column:
    heading: str
    cells: Mapping[str, str]  # by contestant
    counted_now: bool = False  # on the CPU, beside a record taken at another size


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

    @property
    def ms(self) -> dict[str, float]:
        """Median milliseconds, if they were measured now. Recorded ones are in `record.ms`."""
        return dict(self.record.ms) if self.record and self.live else {}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(self.record.contestants if self.record else ()), *self.counts]))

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
            columns.append(Column("ms", {name: format_ms(ms) for name, ms in record.ms.items()}))
            if FLOOR in record.ms:
                columns.append(Column("÷ floor", {n: f"{ms / record.ms[FLOOR]:.2f}" for n, ms in record.ms.items()}))
            columns.append(Column("launches", {name: str(count) for name, count in record.launches.items()}))
            columns.append(Column("bytes", {name: format_bytes(count) for name, count in record.bytes.items()}))
        if self.counts and not self.live:
            beside = record is not None
            columns.append(Column("launches", {name: str(t.launches) for name, t in self.counts.items()}, beside))
            columns.append(Column("bytes", {name: format_bytes(t.bytes) for name, t in self.counts.items()}, beside))
        return columns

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
            return [f"Saving, {control} → {fused}: {saved}. Divide that by a card's bandwidth to predict the time."]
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
        columns = [Column(f"{c.heading} now" if c.counted_now else c.heading, c.cells) for c in self.columns]
        names = self.names
        if record := self.record:
            spread = {name: f"{format_ms(low)} to {format_ms(high)}" for name, (low, high) in record.spread.items()}
            columns.insert(1, Column("middle half", spread))
            if record.peak_bytes:
                columns.append(Column("peak memory", {n: format_bytes(x) for n, x in record.peak_bytes.items()}))
            if FLOOR in record.ms:
                names = [*names, FLOOR]
                columns.insert(3, Column("GEMM ms", {name: format_ms(record.gemm_part(name)) for name in record.ms}))
        table = [["", *(c.heading for c in columns)], *([n, *(c.cells.get(n, NONE) for c in columns)] for n in names)]
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table]
        return "\n".join([self.title, self.subtitle, *lines, *self.prediction, *self.notes])

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        from coda_mini.course.figures.race import race_chart

        data, metadata = race_chart(self)._repr_mimebundle_()
        return data | {"text/plain": repr(self)}, metadata


def format_ms(ms: float) -> str:
    """Three figures or so: 0.0123, 0.412, 2.77, 31.9."""
    decimals = 4 if abs(ms) < 0.1 else 3 if abs(ms) < 1 else 2 if abs(ms) < 10 else 1
    return f"{ms:.{decimals}f}"
