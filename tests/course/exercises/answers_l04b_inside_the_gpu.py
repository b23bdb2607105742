import torch
import triton
import triton.language as tl


def copy(bug=""):
    BUG = tl.constexpr(bug)

    @triton.jit
    def copy_kernel(x, out, M, N, down, across, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
        i = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)
        j = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)
        if BUG == "no program ids":
            i, j = tl.arange(0, TILE_M), tl.arange(0, TILE_N)
        source = i[None, :] * down + j[:, None] * across  # the tile is held transposed, which is just as right
        target = i[None, :] * N + j[:, None]
        mask = (i[None, :] < M) & (j[:, None] < N)
        if BUG == "no strides":
            source = target
        if BUG == "strides twice":
            target = source
        if BUG == "swapped":
            source = i[None, :] * across + j[:, None] * down
        if BUG == "rows masked":
            mask = i[None, :] < M
        tl.store(out + target, tl.load(x + source, mask), mask)

    return copy_kernel


def pad(bug=""):
    BUG = tl.constexpr(bug)

    @triton.jit
    def pad_kernel(x, out, M, N, pad, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
        i = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None] - pad
        j = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :] - pad
        inside, stored = (tl.minimum(i, j) >= 0) & (i < M) & (j < N), (i < M + pad) & (j < N + pad)
        if BUG == "as given":
            inside = (i * N + j >= 0) & (i * N + j < M * N)
        if BUG == "upper limits":
            inside = (i < M) & (j < N)
        if BUG == "one mask":
            stored = inside
        tl.store(out + (i + pad) * (N + 2 * pad) + j + pad, tl.load(x + i * N + j, inside, 0.0), stored)

    return pad_kernel


def rescale(bug=""):
    BUG = tl.constexpr(bug)

    @triton.jit
    def rescale_kernel(x_ptr, out_ptr, d, TILE: tl.constexpr):
        first = tl.program_id(0) * d
        low, high = float("inf"), float("-inf")
        for step in range(tl.cdiv(d, TILE)):
            cols = step * TILE + tl.arange(0, TILE)
            if BUG == "zeros":
                x = tl.load(x_ptr + first + cols, cols < d, 0.0).to(tl.float32)
            else:  # reading the last element again changes neither result
                x = tl.load(x_ptr + first + tl.minimum(cols, d - 1)).to(tl.float32)
            if BUG == "last tile":
                low, high = tl.min(x), tl.max(x)
            low, high = tl.minimum(low, tl.min(x)), tl.maximum(high, tl.max(x))
        for step in range(1 if BUG == "one store" else tl.cdiv(d, TILE)):
            cols = step * TILE + tl.arange(0, TILE)
            x = tl.load(x_ptr + first + cols, cols < d, 0.0).to(tl.float32)
            if BUG == "each tile":
                low, high = tl.min(x), tl.max(x)
            tl.store(out_ptr + first + cols, (x - low) / (high - low), cols < d)

    return rescale_kernel


def sectors_by_address(TILE_M, TILE_N, size):
    rows, cols = torch.arange(TILE_M)[:, None], torch.arange(TILE_N)
    return [len((offsets * size // 32).unique()) for offsets in (rows * 4096 + cols, cols * 4096 + rows)]


ANSWERS = [
    ("strided-copy", copy(), "passed"),
    ("strided-copy", copy("no program ids"), "one_tile"),
    ("strided-copy", copy("no strides"), "same_offsets_twice"),
    ("strided-copy", copy("strides twice"), "same_offsets_twice"),
    ("strided-copy", copy("swapped"), "strides_swapped"),
    ("strided-copy", copy("rows masked"), "out_of_bounds"),
    ("pad-with-zeros", pad(), "passed"),
    ("pad-with-zeros", pad("as given"), "offset_masked"),
    ("pad-with-zeros", pad("upper limits"), "out_of_bounds"),
    ("pad-with-zeros", pad("one mask"), "unwritten"),
    ("rescale-long-rows", rescale(), "passed"),
    ("rescale-long-rows", rescale("each tile"), "each_tile_alone"),
    ("rescale-long-rows", rescale("last tile"), "last_tile_only"),
    ("rescale-long-rows", rescale("zeros"), "zero_takes_part"),
    ("rescale-long-rows", rescale("one store"), "unwritten"),
    ("transpose-sectors", sectors_by_address, "passed"),
    ("transpose-sectors", lambda m, n, size: (m * n * size // 32,) * 2, "every_sector_full"),
    ("transpose-sectors", lambda m, n, size: sectors_by_address(m, n, 4), "always_fp32"),
    ("transpose-sectors", lambda m, n, size: sectors_by_address(n, m, size), "wrong_order"),
]
