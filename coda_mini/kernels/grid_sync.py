"""Keeps the Hopper mainloop's programs in step.

Neighbouring programs load the same operands. While they ask at the same moment, one read of L2 serves several. But
they drift apart over a long launch, and then ping-pong's small tiles need more than L2 can give. So now and then they
wait for each other. This is only for speed: no result depends on it, and nobody waits for long.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

STRETCH = gl.constexpr(16_384)  # of K, summed over a program's tiles, between meetings: about 100 µs
PATIENCE = gl.constexpr(32)  # looks at the counter. The others may not even have started, if the card is shared.
# A variable in the kernel's own binary, so there is nothing to allocate. It starts at 0 and outlives each launch.
COUNTER = gl.constexpr("{ .global .u32 arrivals; mov.u64 $0, arrivals; }")


@gluon.jit
def after_tile(tile: int, tiles: int, K: int) -> None:
    """Every program must come to a meeting, so none follows the last wave, in which some may have no tile."""
    waves = tile // gl.num_programs(0) + 1
    if (waves % gl.cdiv(STRETCH, K) == 0) & (waves * gl.num_programs(0) < tiles):
        meet()


@gluon.jit
def meet() -> None:
    """The programs' shares add up to 2³¹, so the last to arrive flips the counter's sign. It never needs a reset."""
    counter = gl.inline_asm_elementwise(COUNTER, "=l", [], gl.int64, is_pure=True, pack=1).to(gl.pointer_type(gl.int32))
    share = gl.where(gl.program_id(0) == 0, 0x7FFF_FFFF - (gl.num_programs(0) - 2), 1)
    before = gl.atomic_add(counter, share, sem="relaxed")
    now, looks = before, 0
    while ((now < 0) == (before < 0)) & (looks < PATIENCE):
        now, looks = gl.load(counter, volatile=True), looks + 1
