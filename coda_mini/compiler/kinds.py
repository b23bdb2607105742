"""The kinds: annotations that say what an epilogue reads and writes.

A kind gives its tensor's axes, names the functions in `tile_io` that move it, and states its
meaning in PyTorch. The accumulator, and so every value in the function, is [M, N].
"""

from typing import Any, ClassVar

import torch

from coda_mini.compiler.errors import EpilogueError


class Kind:
    axes: ClassVar[str] = ""  # of the tensor: "MN", "M", "N", or "" for a single number
    values: ClassVar[int] = 1  # 2 for a pair, whose last axis is twice as long
    keeps_integers: ClassVar[bool] = False  # any other input is converted to fp32
    read: ClassVar[str | None] = None  # None: it cannot be an input
    write: ClassVar[str | None] = None  # None: it cannot be an output
    running: ClassVar[tuple[str, str] | None] = None  # a row reduction's first state, and the function that adds to it

    @staticmethod
    def reduce(x: torch.Tensor) -> torch.Tensor:
        """From the [M, N] value that the function returns to the output."""
        return x

    @staticmethod
    def finish(partials: torch.Tensor) -> torch.Tensor:
        """Merge a reduction's partials, one for each tile, in a fixed order."""
        return partials.sum(0)


class Tile(Kind):
    """[M, N], in or out. The function sees it in fp32."""

    axes, read, write = "MN", "read_tile", "write_tile"


class Row(Kind):
    """[M], in: one value for each row, seen as [rows, 1]. Integers stay integers."""

    axes, read, keeps_integers = "M", "read_row", True


class Col(Kind):
    """[N], in: one value for each column, seen as [1, cols]. Integers stay integers."""

    axes, read, keeps_integers = "N", "read_col", True


class Scalar(Kind):
    """A number or a 0-d tensor, in, seen in fp32. A new value does not recompile."""

    read = "read_scalar"


class ColIndex(Kind):
    """Each column's index, seen as [1, cols] in int64. The caller passes nothing."""

    read = "read_col_index"


class Table(Kind):
    """`(table, positions)`, in: the pairs of `table[position]` for each row, repeated for every head."""

    values, read = 2, "read_table"


class RowSum(Kind):
    """[M], out, fp32: the sum of each row of the returned tile."""

    axes, write, running = "M", "write_row_partial", ("0.0", "add_row_sum")

    @staticmethod
    def reduce(x: torch.Tensor) -> torch.Tensor:
        return x.sum(1)


class ColSum(Kind):
    """[N], out, fp32: the sum of each column of the returned tile."""

    axes, write = "N", "write_col_sum"

    @staticmethod
    def reduce(x: torch.Tensor) -> torch.Tensor:
        return x.sum(0)


class RowLogSumExp(Kind):
    """[M], out, fp32: log Σ exp over each row of the returned tile, with no overflow."""

    axes, write, running = "M", "write_row_log_sum_exp", ('-float("inf"), 0.0', "add_row_log_sum_exp")

    @staticmethod
    def reduce(x: torch.Tensor) -> torch.Tensor:
        return x.logsumexp(1)

    @staticmethod
    def finish(partials: torch.Tensor) -> torch.Tensor:
        return partials.logsumexp(0)


class Pair(Kind):
    """[M, 2N], in or out: neighbouring columns, seen as two values. See also `Pair[Col]` and `Pair[ColSum]`."""

    axes, values, read, write = "MN", 2, "read_tile_pair", "write_tile_pair"

    def __class_getitem__(cls, kind: Any) -> type[Kind]:
        if kind not in _PAIRS:
            raise EpilogueError(f"Pair[{name_of(kind)}] is not a kind. Use Pair, Pair[Col] or Pair[ColSum].")
        return _PAIRS[kind]


_PAIRS: dict[Any, type[Kind]] = {
    Tile: Pair,
    Col: type("Pair[Col]", (Col,), {"values": 2, "read": "read_col_pair"}),
    ColSum: type("Pair[ColSum]", (ColSum,), {"values": 2, "write": "write_col_sum_pair"}),
}
KINDS: list[type[Kind]] = [Tile, Row, Col, Scalar, ColIndex, Table, RowSum, ColSum, RowLogSumExp]
KINDS += _PAIRS.values()


def name_of(annotation: Any) -> str:
    return getattr(annotation, "__name__", repr(annotation))
