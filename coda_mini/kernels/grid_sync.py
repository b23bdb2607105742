"""Pacing: a loose barrier across the grid, which keeps the Hopper mainloop's programs in step.

Neighbouring programs load the same operands. While they ask at the same moment, one read of L2 serves several. But
they drift apart over a long launch, and then each reads for itself. That draws more power, and ping-pong's small tiles
need more than L2 can give. So now and then the programs wait for each other. This is only for speed: no result depends
on it, and the wait has a limit.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

SYNC_INTERVAL = gl.constexpr(16_384)  # of K, summed over a program's tiles: about 100 µs
MAX_POLLS = gl.constexpr(32)  # of the counter. On a shared GPU, the other programs may not even have started.
# A variable in the kernel's own binary, so there is nothing to allocate. It starts at 0 and outlives each launch.
COUNTER = gl.constexpr("{ .global .u32 arrivals; mov.u64 $0, arrivals; }")


@gluon.jit
def after_tile(tile: int, tiles: int, K: int) -> None:
    """Every program must reach a barrier, so none follows the last wave, in which some may have no tile."""
    waves = tile // gl.num_programs(0) + 1
    if (waves % gl.cdiv(SYNC_INTERVAL, K) == 0) & (waves * gl.num_programs(0) < tiles):
        arrive_and_wait()


@gluon.jit
def arrive_and_wait() -> None:
    """The programs' shares add up to 2³¹, so the last to arrive flips the counter's sign. It never needs a reset."""
    counter = gl.inline_asm_elementwise(COUNTER, "=l", [], gl.int64, is_pure=True, pack=1).to(gl.pointer_type(gl.int32))
    share = gl.where(gl.program_id(0) == 0, 0x7FFF_FFFF - (gl.num_programs(0) - 2), 1)
    before = gl.atomic_add(counter, share, sem="relaxed")
    now, polls = before, 0
    while ((now < 0) == (before < 0)) & (polls < MAX_POLLS):
        now, polls = gl.load(counter, volatile=True), polls + 1
