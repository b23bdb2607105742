"""Which pointer arguments does a compiled kernel load from, and which does it store to?

Triton's intermediate form, TTIR, gives every value a name and a line of its own. So we can follow each address
back, through the arithmetic, loops and branches, to the arguments that it came from.
"""

import re
from dataclasses import dataclass

VALUE = r"%[\w.$-]+(?:#\d+)?"
STATEMENT = re.compile(r'(?:(%[^=]*?) = )?"?([\w.]+)"?(.*)')
LOADS = ("tt.load", "tt.descriptor_load", "tt.descriptor_gather", "tt.atomic_load", "tt.atomic_poll")
STORES = ("tt.store", "tt.descriptor_store", "tt.descriptor_scatter", "tt.atomic_store")
UPDATES = ("tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce")


@dataclass
class Pointer:
    name: str
    read: bool = False
    written: bool = False


def pointers(ttir: str) -> list[Pointer]:
    """The kernel's pointer and descriptor arguments, in order, each with what the kernel does to it."""
    lines = [line.strip() for line in ttir.splitlines()]
    start = next(i for i, line in enumerate(lines) if line.startswith("tt.func public"))
    names = re.findall(rf"({VALUE}): !tt\.(?:ptr|tensordesc)", lines[start])
    arguments = {name: Pointer(name[1:]) for name in names}
    yielded: dict[tuple[int, int], set[str]] = {}
    # A loop's first line depends on the yield at its end, so walk again until nothing new flows back.
    while _walk(lines[start + 1 :], arguments, yielded):
        pass
    return list(arguments.values())


def _walk(lines: list[str], arguments: dict[str, Pointer], yielded: dict[tuple[int, int], set[str]]) -> bool:
    origins = {name: {name} for name in arguments}
    known = sum(map(len, yielded.values()))
    regions: list[int] = []  # the first line of each loop or branch that we are inside
    for number, line in enumerate(lines):
        if line.startswith("}") and not line.endswith("{"):
            if not regions:
                break
            regions.pop()
        if line.startswith("^"):  # the second half of a while loop names the values that its condition passed on
            for i, name in enumerate(re.findall(rf"({VALUE}):", line) if regions else []):
                origins[name] = set(yielded.get((regions[-1], i), ()))
        if not (statement := STATEMENT.match(line)):
            continue
        results, op, rest = _names(statement[1] or ""), statement[2], statement[3]
        sources = [origins.get(value, set()) for value in re.findall(VALUE, rest)]
        if op in LOADS + STORES + UPDATES:
            for name in sources[0]:
                arguments[name].read |= op not in STORES
                arguments[name].written |= op not in LOADS
            sources = []  # what comes out of memory is data, not one of our addresses
        if op in ("scf.yield", "scf.condition"):
            for i, source in enumerate(sources[op == "scf.condition" :]):
                yielded.setdefault((regions[-1], i), set()).update(source)
        elif line.endswith("{"):
            regions.append(number)
            for i, (name, first) in enumerate(re.findall(rf"[(,] ?({VALUE}) = ({VALUE})", rest)):
                origins[name] = origins.get(first, set()) | yielded.get((number, i), set())
                yielded.setdefault((number, i), set()).update(origins[name])
            origins |= {name: yielded.get((number, i), set()) for i, name in enumerate(results)}
        else:
            origins |= dict.fromkeys(results, set().union(*sources))
    return sum(map(len, yielded.values())) > known


def _names(results: str) -> list[str]:
    """`%a, %b:2` defines %a, %b#0 and %b#1."""
    names = []
    for name, count in re.findall(rf"({VALUE})(?::(\d+))?", results):
        names += [f"{name}#{i}" for i in range(int(count))] if count else [name]
    return names
