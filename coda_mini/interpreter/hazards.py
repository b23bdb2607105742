"""The builder for a watched launch. It gives the same values, and notes what a GPU may punish."""

from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle

from coda_mini.interpreter import undefined
from coda_mini.interpreter.ast_rewrite import Line, current_line
from coda_mini.interpreter.builder import Builder, is_volatile
from coda_mini.interpreter.launch_trace import Hazard
from coda_mini.interpreter.races import Event, Kind, find_races


class WatchedBuilder(Builder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.log: list[Event] = []
        self.origins: dict[tuple[Line, str | None], int] = {}  # numbers the loads that left elements undefined
        self.undefined_uses: dict[int, Hazard] = {}  # the first for each of those loads

    def hazards(self) -> list[Hazard]:
        return [*self.undefined_uses.values(), *find_races(self.log)]

    def branch_on(self, condition: Any) -> None:
        self._require_defined(condition, "a condition or a loop's bound")

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *hints: Any, **named_hints: Any) -> Any:
        loaded = super().create_masked_load(pointers, mask, other, *hints, **named_hints)
        volatile = is_volatile(*hints, **named_hints)
        event = self._note(Kind.VOLATILE_LOAD if volatile else Kind.LOAD, pointers, mask, loaded)
        event.acquires = event.result_is_used = volatile
        if other is None and not event.mask.all():
            load = event.line, self.memory.name_of(int(pointers.data.flat[0]))
            origin = self.origins.setdefault(load, len(self.origins) + 1)
            undefined.mark(loaded, np.where(event.mask, 0, origin).astype(undefined.ORIGIN))
        elif (origins := undefined.origins_of(other)) is not None:
            undefined.mark(loaded, np.where(event.mask, 0, origins))
        return loaded

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *hints: Any) -> None:
        super().create_masked_store(pointers, value, mask, *hints)
        self._note(Kind.STORE, pointers, mask, value)

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, sem: Any, scope: Any) -> Any:
        old = super().create_atomic_rmw(op, pointers, value, mask, sem, scope)
        return _AtomicResult(old, self._note(Kind.ATOMIC, pointers, mask, value), sem, scope)

    def create_atomic_cas(self, pointers: Any, expected: Any, value: Any, sem: Any, scope: Any) -> Any:
        old = super().create_atomic_cas(pointers, expected, value, sem, scope)
        self._require_defined(expected, "the value that an atomic expects")
        return _AtomicResult(old, self._note(Kind.ATOMIC, pointers, None, value), sem, scope)

    def create_atomic_store(self, pointers: Any, value: Any, mask: Any, sem: Any, scope: Any) -> None:
        """From Triton 3.9, whose interpreter takes it for a plain store."""
        super().create_masked_store(pointers, value, mask)
        _set_ordering(self._note(Kind.ATOMIC, pointers, mask, value), sem, scope)

    def _note(self, kind: Kind, pointers: Any, mask: Any, value: Any) -> Event:
        """Log the access that was just made, and check that nothing undefined took part in it."""
        addresses, lanes, regions = self.touched
        values = value.data if value.data.shape == lanes.shape else value.data.reshape(lanes.shape)
        event = Event(kind, self.memory.program, current_line(), addresses, lanes, regions, values)
        if regions:
            self.log.append(event)
        self._require_defined(mask, "a mask")
        self._require_defined(pointers, "an address", lanes)
        if regions and event.writes:
            self._require_defined(value, f"what is written to `{regions[0].name}`", lanes)
        return event

    def _require_defined(self, value: Any, use: str, lanes: Any = True) -> None:
        origins = undefined.origins_of(value)
        if origins is None:
            return
        for origin in set(np.unique(np.where(lanes, origins, 0)).tolist()) - {0, *self.undefined_uses}:
            line, tensor = list(self.origins)[origin - 1]
            self.undefined_uses[origin] = Hazard(
                "undefined",
                f"The load{f' from `{tensor}`' if tensor else ''} in {line} has a mask and no `other`, so Triton "
                f"leaves its masked elements undefined. In program {self.memory.program} they reach {use}, in "
                f"{current_line()}. NVIDIA's compiler gives 0 today, but nothing promises that. Give the load an "
                "`other` (a block pointer, a `padding_option`) that does no harm: 0.0 for a sum or a dot, -inf for a "
                "maximum.",
            )


def _set_ordering(event: Event, sem: Any, scope: Any) -> None:
    reaches_other_programs = scope.name != "CTA"
    event.acquires = reaches_other_programs and "ACQUIRE" in sem.name
    event.releases = reaches_other_programs and "RELEASE" in sem.name


class _AtomicResult(TensorHandle):
    """What an atomic returns. It tells its event how the atomic synchronises, and whether the kernel looks at it."""

    def __init__(self, old: Any, event: Event, sem: Any, scope: Any) -> None:
        self.old, self.event, self.dtype, self.attr = old, event, old.dtype, old.attr
        _set_ordering(event, sem, scope)

    @property
    def data(self) -> np.ndarray:
        self.event.result_is_used = True
        return self.old.data

    @data.setter
    def data(self, data: np.ndarray) -> None:
        self.old.data = data


def _checking_scalars(operation: Any) -> Any:
    """Block pointers and descriptors work out their addresses from a base and lists of scalars, out of our sight."""

    def checked(builder: WatchedBuilder, *operands: Any, **options: Any) -> Any:
        for operand in operands:
            is_base = isinstance(operand, TensorHandle) and operand.dtype.is_ptr()
            for scalar in operand if isinstance(operand, list) else [operand] if is_base else []:
                builder._require_defined(scalar, "an address")
        return operation(builder, *operands, **options)

    return checked


def _watch_every_operation() -> None:
    """Whatever operations this version of Triton has, so that none lets an undefined element through unseen."""
    for method in [*(name for name in dir(Builder) if name.startswith("create_")), "run_inline_asm"]:
        operation = getattr(WatchedBuilder, method)
        if any(word in method for word in ("descriptor", "block_ptr", "advance")):
            setattr(WatchedBuilder, method, _checking_scalars(operation))
        elif not any(word in method for word in ("load", "store", "atomic")):  # those end in the methods above
            setattr(WatchedBuilder, method, undefined.following(method.removeprefix("create_"), operation))


_watch_every_operation()
