"""Check a call's tensors against the epilogue's kinds, and view each as a matrix."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coda_mini.compiler.codegen import Form
from coda_mini.compiler.kinds import ColIndex, Kind, Scalar, Table
from coda_mini.compiler.signature import Signature

DTYPES = (torch.bfloat16, torch.float16, torch.float32)


@dataclasses.dataclass
class Call:
    """`a` is [M, K]. An input is a number, a 2-d tensor that broadcasts to the tile, or (table, positions)."""

    signature: Signature
    a: Tensor
    w: Tensor | None  # None for `apply`, where `a` is the accumulator
    lead: tuple[int, ...]  # the axes that M stands for
    M: int
    N: int  # as the epilogue counts columns: in pairs, if its accumulator is a Pair
    forms: tuple[Form, ...] = ()
    inputs: dict[str, Any] = dataclasses.field(default_factory=dict)

    def shape_of(self, kind: type[Kind]) -> tuple[int, ...]:
        return (*(self.lead if "M" in kind.axes else ()), *((self.N * kind.values,) if "N" in kind.axes else ()))


class Output(NamedTuple):
    kind: type[Kind]
    shape: tuple[int, ...]
    dtype: torch.dtype
    partials: int | None  # how many the kernel writes, if it is a reduction
    finish: bool

    def allocate(self, like: Tensor) -> Tensor:
        if self.partials is None:
            return like.new_empty(*self.shape, dtype=self.dtype)  # PyTorch parses separate sizes a microsecond sooner
        return like.new_empty(self.partials, *self.shape, dtype=torch.float32)

    def result(self, buffer: Tensor) -> Tensor:
        if self.partials is None or not self.finish:
            return buffer
        total = self.kind.finish(buffer)
        return total if total.dtype == self.dtype else total.to(self.dtype)


class Work(NamedTuple):
    """What a mainloop does with each tile."""

    epilogue: Any  # the jit function
    inputs: tuple[Any, ...]  # as `tile_io` takes them
    outputs: tuple[Any, ...]
    tiles: list[Tensor | None]  # for each input, then each output: the matrix, if it is a Tile or a Pair


def pack(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def as_rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.ndim > 1 else x[None]


def check_operands(
    a: Tensor, w: Tensor | None, dtypes: tuple[torch.dtype, ...] = DTYPES, names: tuple[str, str] = ("a", "w")
) -> None:
    for name, x in [("x", a)] if w is None else zip(names, (a, w), strict=True):
        if not isinstance(x, Tensor):
            raise TypeError(f"`{name}` must be a tensor, not {type(x).__name__}.")
        if x.dtype not in dtypes:
            raise TypeError(f"`{name}` is {x.dtype}, but it must be bfloat16, float16 or float32.")
        if x.ndim == 0:
            raise ValueError(f"`{name}` needs at least one axis, but it is a 0-d tensor.")
    if w is None:
        return
    (a_name, w_name), K = names, a.shape[-1]
    if w.ndim != 2 or w.shape[1] != K:
        hint = " It is the wrong way round: add or remove a `.T`." if w.ndim == 2 and w.shape[0] == K else ""
        raise ValueError(f"`{a_name}` is {K} wide, so `{w_name}` must be [N, {K}], but it is {list(w.shape)}.{hint}")
    if w.dtype != a.dtype:
        raise TypeError(f"`{a_name}` is {a.dtype} and `{w_name}` is {w.dtype}. Convert one, so that they match.")
    check_device(w_name, w, a)


def bind(signature: Signature, a: Tensor, w: Tensor | None, given: dict[str, Any]) -> Call:
    width = a.shape[-1] if w is None else w.shape[0]
    if signature.paired and width % 2:
        source = f"`x` has {width} columns" if w is None else f"`w` has {width} rows"
        raise ValueError(f"`{signature.acc}` is a Pair, which needs an even number of columns, but {source}.")
    lead = tuple(a.shape[:-1])
    M = math.prod(lead)
    a = a if a.ndim == 2 else a.reshape(M, a.shape[-1])
    call = Call(signature, a, w, lead, M, width // 2 if signature.paired else width)
    for name in given:
        if signature.inputs.get(name, ColIndex) is ColIndex:
            takes = ", ".join(name for name, kind in signature.inputs.items() if kind is not ColIndex)
            raise TypeError(f"The epilogue takes no input `{name}`. It takes: {takes or 'none'}.")
    for name, kind in signature.inputs.items():
        if name in given:
            form, call.inputs[name] = _bind_input(call, name, kind, given[name])
        elif name in signature.defaults or kind is ColIndex:
            form = Form.DEFAULT
        else:
            raise TypeError(f"The epilogue needs `{name}`, a {kind.__name__}. Pass it as `{name}=...`.")
        call.forms += (form,)
    return call


def _bind_input(call: Call, name: str, kind: type[Kind], x: Any) -> tuple[Form, Any]:
    if kind is Table:
        return Form.TENSOR, _bind_table(call, name, x)
    if isinstance(x, int | float):
        return Form.NUMBER, float(x)
    if not isinstance(x, Tensor) or x.is_complex():
        raise TypeError(f"`{name}` must be a real tensor or a number, not {getattr(x, 'dtype', type(x).__name__)}.")
    if x.ndim == 0 and x.is_cpu and not call.a.is_cpu:
        return Form.NUMBER, float(x)  # PyTorch, too, lets a 0-d CPU tensor meet any device
    check_device(name, x, call.a)
    if x.ndim == 0:
        return Form.ZERO_D, x.reshape(1, 1)
    if kind is Scalar:
        raise ValueError(f"`{name}` is a Scalar, so it must be a number or a 0-d tensor, but it is {list(x.shape)}.")
    return Form.TENSOR, _as_matrix(call, name, kind.__name__, x, call.shape_of(kind), kind.axes)


def _as_matrix(call: Call, name: str, what: str, x: Tensor, shape: tuple[int, ...], axes: str) -> Tensor:
    matrix = (call.M if "M" in axes else 1, shape[-1] if "N" in axes else 1)
    if x.shape == matrix:
        return x
    if x.shape != shape and not (axes == "M" and x.shape in [(call.M,), (*shape, 1)]):  # flat, or with keepdim
        meaning = {"MN": "like the result", "M": "one value for each row", "N": "one value for each column"}[axes]
        raise ValueError(f"`{name}` is a {what}, so it must be {list(shape)}, {meaning}, but it is {list(x.shape)}.")
    return x.reshape(matrix)


def _bind_table(call: Call, name: str, x: Any) -> tuple[Tensor, Tensor]:
    if not (isinstance(x, tuple | list) and len(x) == 2 and all(isinstance(part, Tensor) for part in x)):
        raise TypeError(f"`{name}` is a Table. Pass two tensors, as `{name}=(table, positions)`.")
    table, positions = x
    for part in x:
        check_device(name, part, call.a)
    if not table.is_floating_point() or positions.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"`{name}` needs a float table and integer positions, not {table.dtype} and {positions.dtype}.")
    if table.ndim != 2 or not table.shape[1] or table.shape[1] % 2 or 2 * call.N % table.shape[1]:
        raise ValueError(
            f"The table of `{name}` must be [positions, head size], with an even head size that divides "
            f"{2 * call.N}, but it is {list(table.shape)}."
        )
    return table.contiguous(), _as_matrix(call, name, "Table with positions", positions, call.lead, "M")


def check_device(name: str, x: Tensor, a: Tensor) -> None:
    if x.device != a.device:
        raise ValueError(f"`{name}` is on {x.device}, but the first argument is on {a.device}. Move one of them.")


def tensors_of(call: Call) -> list[tuple[str, Tensor]]:
    """Everything that the call reads, by name."""
    named = [("x", call.a)] if call.w is None else [("a", call.a), ("w", call.w)]
    for name, value in call.inputs.items():
        named += [(name, x) for x in (value if isinstance(value, tuple) else (value,)) if isinstance(x, Tensor)]
    return named


def bind_outputs(call: Call, out: Any) -> list[Any]:
    """For each output, the tensor to fill or the dtype to make it in."""
    kinds = call.signature.outputs
    asked = [None] * len(kinds) if out is None else list(out) if isinstance(out, tuple | list) else [out]
    if len(asked) != len(kinds):
        raise ValueError(f"`out` needs an entry for each of the {len(kinds)} outputs, but it has {len(asked)}.")
    for i, (kind, target) in enumerate(zip(kinds, asked, strict=True)):
        if target is None:
            asked[i] = call.a.dtype if kind.axes == "MN" else torch.float32
        elif getattr(target, "dtype", target) not in DTYPES:
            given = getattr(target, "dtype", target)
            raise TypeError(f"`out` takes a tensor or dtype in bfloat16, float16 or float32, or None, not {given!r}.")
        elif isinstance(target, Tensor):
            check_device("out", target, call.a)
            if target.shape != (shape := call.shape_of(kind)):
                raise ValueError(f"`out` for a {kind.__name__} must be {list(shape)}, but it is {list(target.shape)}.")
    return asked


def check_overlap(call: Call, outputs: list[Tensor]) -> None:
    """Tiles run in any order, so an output may share memory with an input only element for element."""
    for i, out in enumerate(outputs):
        if any(size > 1 and stride == 0 for size, stride in zip(out.shape, out.stride(), strict=True)):
            raise ValueError("`out` is an expanded view, whose elements share memory. Pass a tensor of its own.")
        for name, x in tensors_of(call) + [("out", other) for other in outputs[:i]]:
            in_place = name in call.inputs or (call.w is None and name == "x")
            if not (in_place and _place(x) == _place(out)) and _overlap(x, out):
                raise ValueError(f"`out` overlaps `{name}`. It may only be the very same tensor as a Tile input.")


def _place(x: Tensor) -> tuple[Any, ...]:
    return x.data_ptr(), x.shape, x.dtype, [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1]


def _overlap(x: Tensor, y: Tensor) -> bool:
    if not x.numel() or not y.numel():
        return False
    x, y = sorted((x, y), key=Tensor.data_ptr)
    gap = y.data_ptr() - x.data_ptr()
    if gap > ((len(x) - 1) * x.stride(0) + (x.shape[1] - 1) * x.stride(1)) * x.element_size():
        return False
    pitch = x.stride(0) * x.element_size()
    if pitch and x.stride() == y.stride() and x.stride(1) == 1 and x.dtype == y.dtype:  # columns of one wider matrix
        return not x.shape[1] * x.element_size() <= gap % pitch <= pitch - y.shape[1] * y.element_size()
    return True
