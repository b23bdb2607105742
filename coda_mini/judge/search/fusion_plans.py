"""A plan is a set of moves. Apply one to a chain, and its steps fall into kernels.

Nothing here knows any algebra. A move is left out only if the result could not be written down.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from coda_mini.judge.search.task_chain import Chain, Step

# The arguments of a coda.Config. None names the Hopper mainloop, so each runs on every GPU and on a CPU.
TILINGS = ["tile_n=256", 'mainloop="portable"', "tile_n=128, slices=4"]


class Move(NamedTuple):
    kind: str  # fuse, carry or tile
    step: str  # its label
    how: str = ""  # the label of the GEMM to carry it past, or one of TILINGS


Plan = frozenset[Move]


class Unwritable(Exception):
    """There is no program for this plan."""


@dataclass
class Kernel:
    """A GEMM and its epilogue, or an epilogue on its own. Or one line of PyTorch."""

    steps: list[Step]
    acc: str  # the value that the epilogue gets as its accumulator
    tiling: str = ""


def moves_of(chain: Chain, on_gpu: bool) -> Iterator[Move]:
    """Carries come first, as they change what can be fused."""
    for i, step in enumerate(chain.steps):
        if step.kind == "Tile":
            yield from (Move("carry", step.label, later.label) for later in chain.steps[i:] if later.kind == "Gemm")
    for step in chain.steps:
        if step.kind == "Gemm":
            yield from (Move("tile", step.label, tiling) for tiling in TILINGS if on_gpu)
        elif step.kind != "PyTorch":
            yield Move("fuse", step.label)


def describe(chain: Chain, move: Move) -> str:
    code = {step.label: step.code for step in chain.steps}
    if move.kind == "carry":
        return f"carry `{code[move.step]}` past `{code[move.how]}`"
    if move.kind == "tile":
        return f"run `{code[move.step]}` with {move.how}"
    return f"put `{move.step}` in the epilogue before it"


def arrange(chain: Chain, plan: Plan) -> list[Kernel]:
    steps = chain.steps
    for move in moves_of(chain, on_gpu=False):
        if move.kind == "carry" and move in plan:
            steps = _carry(chain, steps, move)
    fused = {move.step for move in plan if move.kind != "tile"}  # a carried step lands in the GEMM's epilogue
    tilings = {move.step: move.how for move in plan if move.kind == "tile"}

    program: list[Kernel] = []
    last = 0  # where the latest kernel stands; only PyTorch that waits for it comes after
    for i, step in enumerate(steps):
        made = [earlier for kernel in program[last:] for earlier in kernel.steps]
        if step.kind == "PyTorch":
            waits = any(earlier.name in step.reads for earlier in made)
            program.insert(len(program) if waits else last, Kernel([step], ""))
            last += not waits
        elif step.label in fused:
            if not made or not _can_join(chain, step, program[last], made):
                raise Unwritable
            program[last].steps.append(step)
        else:
            last = len(program)
            acc = step.name if step.kind == "Gemm" else _main_input(chain, step, steps[:i])
            program.append(Kernel([step], acc, tilings.get(step.label, "")))
    return program


def substitute(code: str, new: Mapping[str, str]) -> str:
    """Replace names, but not attributes or keywords that are spelled the same."""
    return re.sub(r"(?<![\w.])\w+\b(?!=[^=])", lambda found: new.get(found[0], found[0]), code)


def _can_join(chain: Chain, step: Step, kernel: Kernel, made: list[Step]) -> bool:
    if any(earlier.name in step.reads and earlier.kind not in ("Gemm", "Tile") for earlier in made):
        return False  # a reduction is finished only when its kernel has ended
    # Sharing a tile gives it the kernel's shape.
    held = {kernel.acc, *(name for one in kernel.steps if one.kind != "Gemm" for name in (one.name, *one.reads))}
    return any(name in held and chain.kinds.get(name) == "Tile" for name in step.reads)


def _main_input(chain: Chain, step: Step, before: list[Step]) -> str:
    """Of the tiles that a step reads, the one that was made last."""
    tiles = [name for name in step.reads if chain.kinds.get(name) == "Tile"]
    return next((earlier.name for earlier in reversed(before) if earlier.name in tiles), tiles[0])


def _carry(chain: Chain, steps: list[Step], move: Move) -> list[Step]:
    """Skip a step where it stands, and apply it to the next GEMM's product instead. That may well be wrong."""
    labels = [step.label for step in steps]
    start, end = labels.index(move.step), labels.index(move.how)
    step, between, gemm = steps[start], steps[start + 1 : end], steps[end]
    readers = [other for other in steps if step.name in other.reads]
    if any(other.kind == "Gemm" for other in between) or step.halves:
        raise Unwritable
    if step.name in chain.results or len(readers) != 1 or readers[0] not in (*between, gemm):
        raise Unwritable  # something else needs its value where it stands
    source = _main_input(chain, step, steps[:start])
    *between, gemm = (other._replace(code=substitute(other.code, {step.name: source})) for other in (*between, gemm))
    # The two trade names, so that the lines after them still read the finished value.
    carried = step._replace(name=gemm.name, code=substitute(step.code, {source: step.name}))
    return [*steps[:start], *between, gemm._replace(name=step.name), carried, *steps[end + 1 :]]
