"""`with coda.traffic() as t:` counts the launches inside the block and the bytes that they move."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from coda_mini.interpreter.launch_trace import Launch, watch
from coda_mini.measure.eager_traffic import AsOnGpu, Counter, compile_switched_off
from coda_mini.measure.launch_traffic import row_of
from coda_mini.measure.tensor_bytes import Row

COLUMNS = ("launch", "bytes read", "bytes written", "count")
COMPILED = "torch.compile is switched off while counting: these are the launches of the eager code that it wraps."


@dataclass(repr=False)
class Traffic:
    """One row for each launch, in order. Views and allocations launch nothing."""

    rows: list[Row] = field(default_factory=list)
    saw_compiled: bool = False

    @property
    def launches(self) -> int:
        return len(self.rows)

    @property
    def bytes_read(self) -> int:
        return sum(row.bytes_read for row in self.rows)

    @property
    def bytes_written(self) -> int:
        return sum(row.bytes_written for row in self.rows)

    @property
    def bytes(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def basis(self) -> str:
        """Where the byte counts come from."""
        return " and ".join(sorted({_basis(row) for row in self.rows}, reverse=True))

    def _table(self) -> list[tuple[str, ...]]:
        lines = [(row.name, f"{row.bytes_read:,}", f"{row.bytes_written:,}", _basis(row)) for row in self.rows]
        total = f"{self.launches} launch{'' if self.launches == 1 else 'es'}"
        return [COLUMNS, *lines, (total, f"{self.bytes_read:,}", f"{self.bytes_written:,}", "")]

    def __repr__(self) -> str:
        table = self._table()
        width = max(len(line[0]) for line in table)
        lines = [f"{name:{width}}  {read:>14}  {written:>14}  {basis}".rstrip() for name, read, written, basis in table]
        return "\n".join(lines + [COMPILED] * self.saw_compiled)

    def _repr_html_(self) -> str:
        def line(cells: tuple[str, ...], tag: str) -> str:
            aligned = zip(cells, ("left", "right", "right", "left"), strict=True)
            return f"<tr>{''.join(f'<{tag} style=text-align:{a}>{html.escape(c)}</{tag}>' for c, a in aligned)}</tr>"

        head, *body, total = self._table()
        rows = "".join(line(cells, "td") for cells in body) + line(total, "th")
        return f"<table><thead>{line(head, 'th')}</thead><tbody>{rows}</tbody></table>" + COMPILED * self.saw_compiled


@contextmanager
def traffic() -> Iterator[Traffic]:
    """Count what eager PyTorch and Triton launch inside the block, on a CPU or a GPU.

    A Triton kernel on CPU tensors is measured: the interpreter sees every address. All other bytes are derived from
    shapes. Either way they are the bytes that a GPU must move between its memory and its cores.
    """
    counted = Traffic()
    counter = Counter(counted.rows)

    def count(launch: Launch) -> None:
        counted.rows.append(row_of(launch))
        seen.clear()  # a launch would keep its tensors alive

    with watch(count) as seen, compile_switched_off(), AsOnGpu(counter), counter:
        yield counted
    counted.saw_compiled = counter.saw_compiled


def _basis(row: Row) -> str:
    return "measured" if row.measured else "from shapes"
