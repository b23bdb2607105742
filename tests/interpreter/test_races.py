"""Programs that share an address race unless atomics order them, and no right kernel is taken for a race."""

import random

import pytest
import torch
import triton
import triton.language as tl

from coda_mini.interpreter.jit_source import jit_from_source
from coda_mini.interpreter.launch_trace import MissingFeature, watch

KERNEL = """
@triton.jit
def kernel(x, out, flags):
    pid, last, i = tl.program_id(0), tl.num_programs(0) - 1, tl.arange(0, 8)
    mine = pid * 8 + i
    row = tl.load(x + mine)
    {}
"""


def hazards(body, programs=4, aliased=False):
    source = KERNEL.format(body.replace("; ", "\n    "))
    kernel = jit_from_source(source, "kernel", {"__name__": f"races_{abs(hash(body))}", "triton": triton, "tl": tl})
    x = torch.arange(1.0, 65.0)
    with watch() as seen:
        kernel[(programs,)](x, x[:] if aliased else torch.zeros(64), torch.zeros(8, dtype=torch.int32))
    return seen[0].hazards


ADD = "tl.store(out + i, tl.load(out + i) + row)"
LOCK = "while tl.atomic_cas(flags, 0, 1{}) == 1:;     pass"
LAST_ONE_SUMS = "tl.store(out + mine, row); {}:;     tl.store(out + 32, tl.sum(tl.load(out + tl.arange(0, 32))))"
HAND_ON = "if pid > 0:;     while {} != pid:;         pass; " + ADD + "; {}"
RACY = {
    "a sum without atomics": ADD,
    "different values to one address": "tl.store(out + i, row)",
    "tiles that overlap by one": "tl.store(out + pid * 7 + i, row)",
    "reading the one before": "tl.store(out + mine, row); tl.store(x + mine, tl.load(out + mine - 8, pid > 0, 0.0))",
    "reading the one after": "tl.store(out + mine, row + tl.load(out + mine + 8))",
    "one program zeroes for all": "tl.store(out + i, 0.0, pid == 0); tl.atomic_add(out + i, row)",
    "every program zeroes": "tl.store(out + i, 0.0); tl.atomic_add(out + i, row)",
    "reading an unfinished sum": "tl.atomic_add(out + i, row); tl.store(x + mine, tl.load(out + i))",
    "the last id reads the sum": "tl.atomic_add(out + i, row); tl.store(x + mine, tl.load(out + i, pid == last, 0.0))",
    "only the last differs": "tl.store(out, 1.0); tl.store(out, 2.0, pid == last)",
    "a counter that nobody reads": LAST_ONE_SUMS.format("tl.atomic_add(flags, 1); if pid == last"),
    "a relaxed counter": LAST_ONE_SUMS.format("if tl.atomic_add(flags, 1, sem='relaxed') == last"),
    "a counter within one program": LAST_ONE_SUMS.format("if tl.atomic_add(flags, 1, scope='cta') == last"),
    "a release before the write": f"{LOCK.format('')}; tl.atomic_xchg(flags, 0); {ADD}",
    "a lock of each program's own": f"{LOCK.format('').replace('flags', 'flags + pid')}; {ADD}",
    "a lock opened by a plain store": f"{LOCK.format('')}; {ADD}; tl.store(flags, 0)",
    "half of a wider element": "tl.store(out + pid, 1.1); "
    "tl.store(x + pid, tl.load(out.to(tl.pointer_type(tl.int16)) + 2 * pid + 3))",
}
RIGHT = {
    "disjoint tiles": "tl.store(out + mine, row + tl.load(x + i))",
    "interleaved elements": "tl.store(out + i * 4 + pid, row)",
    "neighbouring bytes": "tl.store(out.to(tl.pointer_type(tl.int8)) + pid, pid + 1)",
    "in place": "tl.store(x + mine, 2 * row); tl.store(x + mine, tl.load(x + mine) + 1)",
    "split-K": "tl.atomic_add(out + i, row, sem='relaxed'); tl.atomic_max(out + 8 + i, row)",
    "the same value from all": "tl.store(out + i, tl.load(x + i)); tl.store(out + 8 + mine, row + tl.load(out + i))",
    "writing back what was read": "tl.store(out + i, tl.load(out + i))",
    "tickets": "tl.store(out + tl.atomic_add(flags, 1, sem='relaxed') * 8 + i, row)",
    "a spin lock": f"{LOCK.format('')}; {ADD}; tl.debug_barrier(); tl.atomic_xchg(flags, 0)",
    "acquire and release": LOCK.format(", sem='acquire'") + f"; {ADD}; tl.atomic_xchg(flags, 0, sem='release')",
    "the last to arrive sums": LAST_ONE_SUMS.format("if tl.atomic_add(flags, 1) == last") + ";     tl.store(flags, 0)",
    "the last to arrive resets": "tl.store(flags, 0, tl.atomic_add(flags, 1, sem='relaxed') == last)",
    "split-K and a last step": "tl.atomic_add(out + i, row, sem='relaxed'); "
    "if tl.atomic_add(flags, 1) == last:;     tl.store(out + i, tl.load(out + i) / 4)",
    "a chain": HAND_ON.format("tl.atomic_add(flags, 0, sem='acquire')", "tl.atomic_add(flags, 1, sem='release')"),
    "a volatile wait": HAND_ON.format("tl.load(flags, volatile=True)", "tl.atomic_xchg(flags, pid + 1)"),
    "a chain of flags": HAND_ON.format("tl.atomic_add(flags + pid, 0)", "tl.atomic_xchg(flags + pid + 1, pid + 1)"),
}


@pytest.mark.parametrize("name", RACY)
def test_a_race_is_found(name):
    assert {hazard.kind for hazard in hazards(RACY[name])} == {"race"}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_has_none(name):
    assert hazards(RIGHT[name]) == []


@pytest.mark.skipif(not hasattr(tl, "atomic_store"), reason="needs Triton 3.9")
def test_atomic_loads_and_stores_order_programs():
    for wait in ("tl.atomic_load(flags)", "tl.atomic_poll(flags, pid) * pid"):
        assert hazards(HAND_ON.format(wait, "tl.atomic_store(flags, pid + 1)")) == []


def test_a_race_despite_a_counter_says_what_the_counter_needs():
    assert "must release after the first access" in hazards(RACY["a relaxed counter"])[0].message
    assert "release" not in hazards(ADD)[0].message


def test_one_program_cannot_race():
    assert hazards(ADD, programs=1) == []


def test_arguments_that_share_memory_race_and_the_message_says_where():
    shift = "tl.store(out + mine + 1, row)"
    assert hazards(shift) == [] and hazards("tl.store(out + mine, -row)", aliased=True) == []
    (hazard,) = hazards(shift, aliased=True)
    assert (
        "Program (0, 0, 0) writes `out` at offset 8 in `tl.store(out + mine + 1, row)` (line 7, in `kernel`), and "
        "program (1, 0, 0) reads the same memory, as `x`, in `row = tl.load(x + mine)` (line 6, in `kernel`)"
    ) in hazard.message


def test_waiting_for_a_later_program_is_a_missing_feature_and_no_hang(monkeypatch):
    monkeypatch.setattr("coda_mini.interpreter.builder.MAX_POLLS", 50)
    with pytest.raises(MissingFeature, match="lacks concurrent programs"):
        hazards("tl.atomic_add(flags, 1); while tl.atomic_add(flags, 0) <= last:;     pass")


@triton.jit
def replay(memory, script, STEPS: tl.constexpr):
    for step in tl.static_range(STEPS):
        at = tl.program_id(0) * STEPS + step
        kind, address = tl.load(script + 2 * at), memory + tl.load(script + 2 * at + 1)
        tl.load(address, kind == 0, 0)
        tl.store(address, 1000 * (at + 1), kind == 1)  # never the value that is there
        tl.atomic_add(address, 1, kind == 2, sem="relaxed")


@pytest.mark.parametrize("seed", range(40))
def test_random_accesses_race_just_when_some_pair_conflicts(seed):
    draw = random.Random(seed)
    script = [[(draw.choice([0, 0, 1, 2, 2]), draw.randrange(12)) for _ in range(3)] for _ in range(3)]
    expected = any(
        address == other_address and (kind != other_kind or kind == 1)
        for program, steps in enumerate(script)
        for earlier in script[:program]
        for kind, address in steps
        for other_kind, other_address in earlier
    )
    with watch() as seen:
        replay[(3,)](torch.zeros(12, dtype=torch.int32), torch.tensor(script), 3)
    assert bool(seen[0].hazards) == expected
