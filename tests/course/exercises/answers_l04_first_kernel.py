import torch
import triton
import triton.language as tl


def blend(bug):
    """Each wrong kernel differs from the right one by a line, so one kernel holds them all."""
    BUG = tl.constexpr(bug)

    @triton.jit
    def blend_kernel(x_ptr, y_ptr, out_ptr, t, n, TILE: tl.constexpr):
        start = tl.program_id(0) * TILE
        if BUG == "no program id":
            start = 0
        if BUG == "no TILE":
            start = tl.program_id(0)
        offsets = start + tl.arange(0, TILE)
        mask = offsets < n
        if BUG == "<=":
            mask = offsets <= n
        if BUG == "lanes masked":
            mask = tl.arange(0, TILE) < n
        x, y = tl.load(x_ptr + offsets, mask), tl.load(y_ptr + offsets, mask)
        out = (1 - t) * x + t * y
        if BUG == "swapped":
            out = t * x + (1 - t) * y
        if BUG == "axpy":
            out = x + t * y
        if BUG == "stores x":
            out = x
        if BUG == "in place":
            out_ptr = x_ptr
        if BUG == "returns":
            return
        tl.store(out_ptr + offsets, out, mask)

    return blend_kernel


@triton.jit
def blend_by_steps(a, b, c, weight, size, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK) * tl.num_programs(0) + tl.program_id(0)
    start = tl.load(a + i, mask=i < size)
    tl.store(c + i, start + weight * (tl.load(b + i, mask=i < size) - start), mask=i < size)


def standardize(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def standardize_kernel(x_ptr, out_ptr, d, eps, TILE: tl.constexpr):
        cols = tl.arange(0, TILE)
        offsets = tl.program_id(0) * d + cols
        x = tl.load(x_ptr + offsets, mask=cols < d, other=0.0).to(tl.float32)
        centred = x - tl.sum(x) / (TILE if BUG == "both by TILE" else d)
        if BUG == "d - 1":
            variance = tl.sum(tl.where(cols < d, centred * centred, 0.0)) / (d - 1)
        elif BUG == "masked, by TILE":
            variance = tl.sum(tl.where(cols < d, centred * centred, 0.0)) / TILE
        else:
            variance = tl.sum(centred * centred) / (d if BUG == "as given" else TILE)
        tl.store(out_ptr + offsets, centred * tl.rsqrt(variance + eps), mask=cols < d)

    return standardize_kernel


@triton.jit
def standardize_by_correction(x_ptr, out_ptr, d, eps, TILE: tl.constexpr):
    cols = tl.arange(0, TILE)
    x = tl.load(x_ptr + tl.program_id(0) * d + cols, mask=cols < d, other=0.0).to(tl.float32)
    mean = tl.sum(x) / d
    variance = (tl.sum((x - mean) * (x - mean)) - (TILE - d) * mean * mean) / d
    tl.store(out_ptr + tl.program_id(0) * d + cols, (x - mean) / tl.sqrt(variance + eps), mask=cols < d)


@triton.jit
def softmax_kernel(x_ptr, out_ptr, d, BUG: tl.constexpr, TILE: tl.constexpr):
    cols = tl.arange(0, TILE)
    offsets = tl.program_id(0) * d + cols
    x = tl.load(x_ptr + offsets, mask=cols < d, other=0.0).to(tl.float32)
    if BUG != "zeros" and BUG != "zeros in max":
        x = tl.where(cols < d, x, float("-inf"))
    e = tl.exp(x if BUG == "no max" else x - tl.max(x))
    if BUG == "zeros in max":
        e = tl.where(cols < d, e, 0.0)
    tl.store(out_ptr + offsets, e if BUG == "no sum" else e / tl.sum(e), mask=cols < d)


def softmax(bug="", tile=triton.next_power_of_2, allocate=torch.empty_like):
    def launcher(x):
        out = allocate(x)
        softmax_kernel[(len(x),)](x, out, x.shape[1], bug, tile(x.shape[1]))
        return out

    return launcher


@triton.jit
def two_rows_kernel(source, target, rows, width, WIDTH: tl.constexpr):
    i, j = 2 * tl.program_id(0) + tl.arange(0, 2)[:, None], tl.arange(0, WIDTH)[None, :]
    inside = (i < rows) & (j < width)
    x = tl.load(source + i * width + j, inside, -1e30).to(tl.float32)
    x -= tl.max(x, 1)[:, None]
    tl.store(target + i * width + j, tl.exp(x - tl.log(tl.sum(tl.exp(x), 1))[:, None]), inside)


def softmax_two_rows_a_program(x):
    out = x.new_empty(x.shape)
    two_rows_kernel[((len(x) + 1) // 2,)](x, out, *x.shape, triton.next_power_of_2(x.shape[1]))
    return out


def seconds(unfused, fused):
    return lambda M, d, size, bandwidth: (unfused * M * d * size / bandwidth, fused * M * d * size / bandwidth)


def seconds_with_small_tensors(M, d, size, bandwidth):
    return [(8 * M * d + 4 * M) * size / bandwidth, 2 * M * d * size / bandwidth]


ANSWERS = [
    ("blend-vectors", blend_by_steps, "passed"),
    ("blend-vectors", blend("no program id"), "one_tile"),
    ("blend-vectors", blend("no TILE"), "unwritten"),
    ("blend-vectors", blend("returns"), "unwritten"),
    ("blend-vectors", blend("<="), "out_of_bounds"),
    ("blend-vectors", blend("lanes masked"), "out_of_bounds"),
    ("blend-vectors", blend("swapped"), "weights_swapped"),
    ("blend-vectors", blend("axpy"), "x_unweighted"),
    ("blend-vectors", blend("stores x"), "x_alone"),
    ("blend-vectors", blend("in place"), "inputs_changed"),
    ("standardize-rows", standardize_by_correction, "passed"),
    ("standardize-rows", standardize("as given"), "padding_in_variance"),
    ("standardize-rows", standardize("variance by TILE"), "variance_over_tile"),
    ("standardize-rows", standardize("both by TILE"), "statistics_of_tile"),
    ("standardize-rows", standardize("d - 1"), "sample_variance"),
    ("standardize-rows", standardize("masked, by TILE"), "right_sum_over_tile"),
    ("softmax-rows", softmax_two_rows_a_program, "passed"),
    ("softmax-rows", softmax("zeros"), "padding_counts"),
    ("softmax-rows", softmax("no max"), "no_max"),
    ("softmax-rows", softmax("zeros in max"), "padding_wins_max"),
    ("softmax-rows", softmax("no sum"), "not_normalized"),
    ("softmax-rows", lambda x: None, "wrong_result"),
    ("softmax-rows", softmax(tile=lambda d: d), "raised"),
    ("softmax-rows", softmax(tile=lambda d: 1024), "edge_tile"),
    ("softmax-rows", softmax(allocate=torch.zeros_like), "not_fused"),
    ("softmax-rows", softmax(allocate=lambda x: torch.empty(x.shape, device=x.device)), "too_many_bytes"),
    ("softmax-rows", softmax(allocate=lambda x: torch.empty(x.shape, dtype=x.dtype)), "no_device"),
    ("softmax-rows", lambda x: x.softmax(1), "not_yours"),
    ("softmax-rows", softmax_kernel, "wrong_form"),
    ("softmax-saving", seconds_with_small_tensors, "passed"),
    ("softmax-saving", seconds(10, 2), "reductions_write_everything"),
    ("softmax-saving", seconds(5, 1), "reads_only"),
    ("softmax-saving", seconds(6, 2), "reductions_are_free"),
    ("softmax-saving", seconds(5, 2), "one_crossing_a_line"),
    ("softmax-saving", seconds(2, 8), "wrong_order"),
    ("softmax-saving", seconds(7, 2), "wrong"),
    ("softmax-saving", lambda M, d, size, bandwidth: seconds(8, 2)(M, d, 1, bandwidth), "elements_not_bytes"),
]
