"""On Hopper, an epilogue's own tiles also travel by TMA, each through a small buffer in shared memory.

Threads then compute no addresses or masks, a slice is on its way before it is needed, and nobody
waits for a store. A staged tensor is the usual `(pointer, row stride, column stride)` and a stage:
`(descriptor, buffer, barrier, the tile's height, its width in this tensor)`.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

from coda_mini.kernels.layouts import Value

STAGE = gl.constexpr(3)  # where a staged tensor has its stage

# Triton 3.8 gave these two shorter names, and in 3.9 the old ones raise.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def with_stages(
    tensors: gl.tuple,
    descriptors: gl.tuple,
    which: gl.tuple,
    TILE_M: gl.constexpr,
    SLICES: gl.constexpr,
    READ: gl.constexpr,
) -> gl.tuple:
    """`tensors`, with a stage for each whose entry in `which` picks a descriptor."""
    staged = ()  # type: gl.tuple
    for i in gl.static_range(len(tensors)):
        if which[i] < 0:
            staged = staged + (tensors[i],)
        else:
            staged = staged + (tensors[i] + (new_stage(descriptors[which[i]], TILE_M, SLICES, READ),),)
    return staged


@gluon.jit
def new_stage(descriptor: Value, TILE_M: gl.constexpr, SLICES: gl.constexpr, READ: gl.constexpr) -> gl.tuple:
    buffer = gl.allocate_shared_memory(descriptor.dtype, descriptor.block_type.shape, descriptor.layout)
    filled = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    if READ:  # never start a barrier that nobody waits for: see `hopper.barriers`
        mbarrier.init(filled, 1)
    return descriptor, buffer, filled, TILE_M, SLICES * buffer.shape[1]


@gluon.jit
def fetch(stage: gl.tuple, row: int, col: int, wanted: Value) -> None:
    descriptor, buffer, filled, _, _ = stage
    fence_async_shared()  # TMA must not overtake the threads that are still reading the buffer
    mbarrier.expect(filled, descriptor.block_type.nbytes, pred=wanted)
    tma_load(descriptor, [row, col], filled, buffer, pred=wanted)


@gluon.jit
def fetch_first_slices(inputs: gl.tuple, row: int, tiles_across: int) -> None:
    """Called before the tile's K loop, so that these have arrived by its end."""
    for i in gl.static_range(len(inputs)):
        if len(inputs[i]) == STAGE + 1:  # a Table has more items than that
            _, _, _, _, tile_width = inputs[i][STAGE]
            fetch(inputs[i][STAGE], row, tiles_across * tile_width, True)


@gluon.jit
def read(stage: gl.tuple, row: int, col: int, like: gl.tensor) -> gl.tensor:
    """Take the slice at (row, col), and send for the tile's next: to the right, or else down and back to the left."""
    _, buffer, filled, tile_height, tile_width = stage
    mbarrier.wait(filled, col // like.shape[1] & 1)  # an even number of slices lie side by side
    x = buffer.load(like.type.layout)
    below, beside = row + like.shape[0], col + like.shape[1]
    wraps = beside % tile_width == 0
    wanted = ~wraps | (below % tile_height != 0)
    fetch(stage, gl.where(wraps, below, row), gl.where(wraps, beside - tile_width, beside), wanted)
    return x


@gluon.jit
def wait_for_stores() -> None:
    tma.store_wait(0)


@gluon.jit
def write(stage: gl.tuple, x: gl.tensor, row: int, col: int) -> None:
    descriptor, buffer, _, _, _ = stage
    buffer.store(x)
    fence_async_shared()  # TMA must see what the threads wrote
    tma_store(descriptor, [row, col], buffer)
