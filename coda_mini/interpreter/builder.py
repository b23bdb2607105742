"""What a kernel's operations do on a CPU: Triton's interpreter, with checked memory and the features that it lacks."""

import types
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import TensorHandle
from triton.runtime.interpreter import _interpreter as native

from coda_mini.interpreter import libdevice
from coda_mini.interpreter.launch_trace import MissingFeature
from coda_mini.interpreter.memory import Memory, Region
from coda_mini.interpreter.numerics import Arithmetic, bits, numpy_dtype

MAX_POLLS = 10_000  # identical atomics or volatile loads in a row, after which a program is taken to wait for ever


class Builder(Arithmetic):
    def __init__(self, memory: Memory, num_warps: int, debug: bool) -> None:
        super().__init__()
        self.memory = memory
        self.touched: tuple[np.ndarray, np.ndarray, list[Region]]  # by the last access: addresses, mask and tensors
        self.last_poll, self.polls = (), 0
        # Triton's interpreter checks each integer operation for overflow, and then reports it only when debugging.
        changed = {"num_warps": num_warps, "debug": debug, "sanitize_overflow": debug}
        self.options: Any = types.SimpleNamespace(**vars(self.options) | changed)
        self.options.allowed_dot_input_precisions += ("bf16x3", "bf16x6")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("create_"):
            raise MissingFeature(f"The CPU interpreter lacks Triton's `{name.removeprefix('create_')}`.")
        raise AttributeError(name)

    def branch_on(self, condition: Any) -> None:
        """Called when a value decides a branch or a loop's bound."""

    # Memory

    def _check(self, pointers: Any, mask: Any, write: bool) -> tuple[np.ndarray, np.ndarray]:
        """The real addresses, and a mask of their shape."""
        lanes = np.broadcast_to(np.asarray(True if mask is None else mask.data, bool), pointers.data.shape)
        itemsize = numpy_dtype(pointers.dtype.element_ty).itemsize
        addresses, regions = self.memory.check(pointers.data, lanes, itemsize, write)
        self.touched = addresses, lanes, regions
        return addresses, lanes

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *hints: Any, **named_hints: Any) -> Any:
        addresses, lanes = self._check(pointers, mask, write=False)
        element = pointers.dtype.element_ty
        loaded = _load(addresses, lanes, np.zeros(lanes.shape, numpy_dtype(element)) if other is None else other.data)
        if is_volatile(*hints, **named_hints):
            self._count_poll(addresses, loaded)
        return TensorHandle(loaded, element)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *hints: Any) -> None:
        addresses, lanes = self._check(pointers, mask, write=True)
        native.store(addresses, bits(value.data), lanes)

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, sem: Any, scope: Any) -> Any:
        addresses, lanes = self._check(pointers, mask, write=True)
        if value.dtype.is_floating() and value.data.itemsize == 2:
            old = TensorHandle(_update_in_turn(op, addresses, lanes, value.data), value.dtype)
        else:
            real = TensorHandle(addresses, pointers.dtype)
            old = super().create_atomic_rmw(op, real, value, TensorHandle(lanes, tl.int1), sem, scope)
        self._count_poll(addresses, old.data)
        return old

    def create_atomic_cas(self, pointers: Any, expected: Any, value: Any, sem: Any, scope: Any) -> Any:
        addresses, _ = self._check(pointers, None, write=True)
        operands = (TensorHandle(bits(x.data), x.dtype) for x in (expected, value))
        old = super().create_atomic_cas(TensorHandle(addresses, pointers.dtype), *operands, sem, scope).data
        self._count_poll(addresses, old)
        return TensorHandle(old.view(value.data.dtype), value.dtype)

    def create_descriptor_reduce(self, kind: Any, descriptor: Any, value: Any, offsets: list[Any]) -> None:
        name = kind.name
        if value.dtype.is_floating():
            if name != "ADD":
                raise MissingFeature(f"The CPU interpreter lacks a descriptor's `atomic_{name.lower()}` on floats.")
            name = "FADD"
        elif value.dtype.is_int_unsigned() and name in ("MIN", "MAX"):
            name = f"U{name}"
        pointers, inside = descriptor.materialize_pointers(offsets)
        mask, relaxed = TensorHandle(np.asarray(inside.data), tl.int1), ir.MEM_SEMANTIC.RELAXED
        self.create_atomic_rmw(getattr(ir.ATOMIC_OP, name), pointers, value, mask, relaxed, ir.MEM_SYNC_SCOPE.GPU)

    def create_ptr_to_int(self, pointers: Any, target: Any) -> Any:
        return TensorHandle(self.memory.real_addresses(pointers.data).view(numpy_dtype(target)), target.scalar)

    def _count_poll(self, addresses: np.ndarray, seen: np.ndarray) -> None:
        poll: Any = self.memory.program, addresses.tobytes(), seen.tobytes()
        self.last_poll, self.polls = poll, self.polls + 1 if poll == self.last_poll else 0
        if self.polls > MAX_POLLS:
            raise MissingFeature(
                f"Program {self.memory.program} keeps waiting for a value that no earlier program wrote. The CPU "
                "interpreter lacks concurrent programs: it runs them in order, so none can wait for a later one. "
                "If it waits for a lock, check that the lock is released."
            )

    # Functions from outside Triton

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], result: Any, is_pure: bool
    ) -> Any:
        return TensorHandle(libdevice.call(symbol, [x.data for x in operands], numpy_dtype(result)), result.scalar)

    def run_inline_asm(self, assembly: str, operands: list[Any], results: list[Any]) -> Any:
        if assembly.startswith("griddepcontrol"):  # waits for the launch before, which here has always finished
            return self.get_int32(0)
        data = libdevice.instruction(assembly, [x.data for x in operands], numpy_dtype(results[0]))
        return TensorHandle(data, results[0].scalar)

    def create_inline_asm(self, assembly: str, constraints: str, operands: list[Any], results: Any, *_: Any) -> Any:
        result = self.run_inline_asm(assembly, operands, results)
        return types.SimpleNamespace(get_result=lambda index: result)


def is_volatile(*hints: Any, **named_hints: Any) -> bool:
    """The last of a load's hints, whose number depends on the version of Triton."""
    return bool(named_hints["is_volatile"] if named_hints else hints[-1])


def _load(addresses: np.ndarray, mask: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Moves bits: from Triton 3.9, the C++ behind loads and stores takes only numpy's own types."""
    return native.load(addresses, mask, bits(other), bits(other).dtype).view(other.dtype)


def _update_in_turn(op: Any, addresses: np.ndarray, mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    """An atomic on 16-bit floats, which Triton allows only to add. Lanes that share an address take turns."""
    assert op == ir.ATOMIC_OP.FADD
    old, waiting = np.zeros(addresses.shape, values.dtype), np.flatnonzero(mask)
    while waiting.size:
        _, first_at_each_address = np.unique(addresses.flat[waiting], return_index=True)
        turn = np.zeros(addresses.shape, bool)
        turn.flat[waiting[first_at_each_address]] = True
        old = _load(addresses, turn, old)
        native.store(addresses, bits(old + values), turn)
        waiting = np.delete(waiting, first_at_each_address)
    return old
