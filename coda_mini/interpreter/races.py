"""Finds data races in the log of a launch's loads, stores and atomics.

The interpreter runs programs one after another, and a GPU runs them in any order or all at once. Two accesses race if
different programs make them at one address, at least one of them writes, they are not both atomic, and nothing orders
them. A release and a later acquire of one address order what came before the one with what comes after the other.
Stores of the value that is already there do not count, so all programs may store the same thing.
"""

import collections
import dataclasses
import enum
from collections.abc import Iterator
from typing import Any

import numpy as np

from coda_mini.interpreter.launch_trace import Hazard, Program
from coda_mini.interpreter.memory import Region


class Kind(enum.IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC = 2
    VOLATILE_LOAD = 3  # as in a spin loop: it may meet an atomic


@dataclasses.dataclass
class Event:
    """One load, store or atomic of a whole tile."""

    kind: Kind
    program: Program
    line: Any  # of the kernel
    addresses: np.ndarray  # real ones, so that two arguments which share memory meet
    mask: np.ndarray
    regions: list[Region]
    values: np.ndarray  # loaded or stored
    acquires: bool = False
    releases: bool = False
    result_is_used: bool = False

    @property
    def writes(self) -> bool:
        return self.kind in (Kind.STORE, Kind.ATOMIC)


def find_races(log: list[Event]) -> list[Hazard]:
    """One hazard for each two lines that race."""
    written = {(region.start, region.end) for event in log if event.writes for region in event.regions}
    log = [
        event
        for event in log
        if any(region.start < end and start < region.end for region in event.regions for start, end in written)
    ]
    if len({event.program for event in log}) < 2:
        return []
    has_flags = any(event.kind == Kind.ATOMIC and event.mask.size == 1 for event in log)
    found: dict[frozenset[Any], Hazard] = {}
    for earlier, later, address in _unordered(log, _conflicts(log)):
        lines = frozenset([earlier.line, later.line])
        if lines not in found:
            found[lines] = Hazard("race", _describe(earlier, later, address) + (_ON_FLAGS if has_flags else ""))
    return list(found.values())


def _conflicts(log: list[Event]) -> dict[int, dict[int, int]]:
    """For each event, the earlier events that it would race with if nothing ordered them, each with an address.

    An access is compared only with its nearest neighbours of each kind at its address, which keeps the work linear.
    """
    address, event, value = _history(log)
    numbers = {program: number for number, program in enumerate(dict.fromkeys(x.program for x in log))}
    program = np.array([numbers[x.program] for x in log])[event]
    is_shared = (address[1:] == address[:-1]) & (program[1:] != program[:-1])
    if not is_shared.any():
        return {}
    keep = np.isin(address, address[1:][is_shared])
    address, event, value, program = address[keep], event[keep], value[keep], program[keep]
    kind, position = np.array([x.kind for x in log])[event], np.arange(len(event))

    # These give a position in the history, which is the access's own if there is no such neighbour.
    def previous(wanted: np.ndarray) -> np.ndarray:
        found = np.maximum.accumulate(np.where(np.roll(wanted, 1), position - 1, -1))
        return np.where((found >= 0) & (address[found] == address), found, position)

    def following(wanted: np.ndarray) -> np.ndarray:
        found = np.minimum.accumulate(np.where(np.roll(wanted, -1), position + 1, len(position))[::-1])[::-1]
        return np.where((found < len(position)) & (address[found % len(position)] == address), found, position)

    loads, stores, atomics = kind == Kind.LOAD, kind == Kind.STORE, kind == Kind.ATOMIC
    value_is_known = (address == np.roll(address, 1)) & ~np.roll(atomics, 1) & (position > 0)
    changes = stores & ~(value_is_known & (value == np.roll(value, 1)))
    was_changed = previous(changes) != position
    pairs = [
        (previous(stores), position, atomics | (~stores & was_changed)),
        (position, following(changes), np.True_),
        (previous(atomics), position, loads),
        (position, following(atomics), loads),
        (position, following(loads), atomics),
    ]
    # A program that has looked at its own atomic's result comes after the atomics before it there, even relaxed ones.
    last_atomic, result_is_used = previous(atomics), np.array([x.result_is_used for x in log])[event]
    has_seen_atomics = atomics[last_atomic] & result_is_used[last_atomic] & (program[last_atomic] == program)

    conflicts: dict[int, dict[int, int]] = collections.defaultdict(dict)
    for earlier, later, applies in pairs:
        clash = applies & (program[earlier] != program[later]) & ~(atomics[earlier] & has_seen_atomics[later])
        earlier, later = earlier[clash], later[clash]
        _, distinct = np.unique(event[later] * len(log) + event[earlier], return_index=True)
        for i, j in zip(earlier[distinct], later[distinct], strict=True):
            conflicts[int(event[j])].setdefault(int(event[i]), int(address[i]))
    return conflicts


def _history(log: list[Event]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each element's address, event and bits, by address and then by time. Wide elements are cut to the narrowest."""
    unit = min(event.values.itemsize for event in log)
    addresses = [
        (event.addresses[event.mask].view(np.int64)[:, None] + np.arange(0, event.values.itemsize, unit)).ravel()
        for event in log
    ]
    values = np.concatenate([event.values[event.mask].view(f"u{unit}") for event in log])
    events = np.repeat(np.arange(len(log)), [len(x) for x in addresses])
    address = np.concatenate(addresses)
    order = np.argsort(address, kind="stable")
    return address[order], events[order], values[order]


def _unordered(log: list[Event], conflicts: dict[int, dict[int, int]]) -> Iterator[tuple[Event, Event, int]]:
    """The conflicts that no release and acquire put in order, by vector clocks.

    A clock maps each program to the last of its events that is known to have happened. An acquire counts only once the
    program has used some atomic's result: one that never looks cannot know that it came second.
    """
    if not conflicts:
        return
    # A tile of atomics whose result nobody reads is a sum, not a flag, and following each element would be slow.
    waits = [x for x in log if x.acquires and (x.result_is_used or x.mask.size == 1)]
    flags = {address for x in waits for address in x.addresses[x.mask].tolist()}
    released: dict[int, dict[Program, int]] = {address: {} for address in flags}
    clock: dict[Program, int] = {}
    has_looked = False
    for now, event in enumerate(log):
        if event.program not in clock:  # a new program, which knows nothing yet
            clock, has_looked = {}, False
        clock[event.program] = now
        has_looked |= event.result_is_used
        synchronises = flags and (event.acquires or event.releases)
        for address in flags.intersection(event.addresses[event.mask].tolist()) if synchronises else ():
            if event.acquires and has_looked:
                _advance(clock, released[address])
            if event.releases:
                _advance(released[address], clock)
        for then, address in conflicts.get(now, {}).items():
            if clock.get(log[then].program, -1) < then:
                yield log[then], event, address


def _advance(clock: dict[Program, int], other: dict[Program, int]) -> None:
    clock.update({program: time for program, time in other.items() if time > clock.get(program, -1)})


_ON_FLAGS = (
    " If a lock or a counter is meant to order them, its atomics must release after the first access and acquire "
    "before the second, as the default `sem` does, and the second program must test what its atomic returns."
)
_VERBS = {Kind.LOAD: "reads", Kind.VOLATILE_LOAD: "reads", Kind.STORE: "writes", Kind.ATOMIC: "atomically updates"}


def _describe(earlier: Event, later: Event, address: int) -> str:
    first, second = (next(x for x in event.regions if x.holds(address)) for event in (earlier, later))
    same = "it" if first.name == second.name else f"the same memory, as `{second.name}`,"
    if Kind.ATOMIC in (earlier.kind, later.kind):
        advice = (
            "An atomic is safe only against other atomics. Set the starting value before the launch, and read the "
            "result in a later one."
        )
    elif earlier.writes and later.writes:
        advice = "Give each program its own elements to write (check the offsets and the mask), or use an atomic."
    else:
        advice = (
            "To add into shared elements, use `tl.atomic_add`. Otherwise let each program read only what no other "
            "writes: check the offsets, write to another tensor, or read in a later launch."
        )
    return (
        f"Two programs race. Program {earlier.program} {_VERBS[earlier.kind]} `{first.name}` at offset "
        f"{first.offset_of(address)} in {earlier.line}, and program {later.program} {_VERBS[later.kind]} {same} in "
        f"{'the same line' if later.line == earlier.line else later.line}. The interpreter runs programs in order, "
        f"but on a GPU either may come first. {advice}"
    )
