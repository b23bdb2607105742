import math

import torch
import triton
import triton.language as tl

from coda_mini.course.tiled_gemm import launch, load_tile, matmul, store_tile, tile_indices


def gradient(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def kernel(dz_ptr, x_ptr, out_ptr, M, N, K, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
        rows, cols = tile_indices(N, TILE_M, TILE_N)
        acc = tl.zeros((TILE_M, TILE_N), tl.float32)
        for k in range(0, K, TILE_K):
            ks = k + tl.arange(0, TILE_K)
            depth = K + TILE_K if BUG == "no K mask" else K
            dz = load_tile(dz_ptr, rows, ks, M, depth, (K, 1) if BUG == "lesson" or BUG == "dz as is" else (1, M))
            x = load_tile(x_ptr, ks, cols, depth, N, (1, K) if BUG == "lesson" else (N, 1))
            if BUG == "no .T":
                dz = dz.T
            acc = tl.dot(dz, x) if BUG == "=" else tl.dot(dz, x, acc)
        store_tile(out_ptr, acc, rows, cols, M, N)

    return kernel


@triton.jit
def gradient_with_and(dz_ptr, x_ptr, out_ptr, M, N, K, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    rows, cols = tile_indices(N, TM, TN)
    acc = tl.zeros((TM, TN), tl.float32)
    for k in range(0, K, TK):
        ks = k + tl.arange(0, TK)[:, None]
        dz = tl.load(dz_ptr + ks * M + rows[None, :], (ks < K) and (rows[None, :] < M), 0.0)
        acc += tl.dot(dz.T, tl.load(x_ptr + ks * N + cols[None, :], (ks < K) and (cols[None, :] < N), 0.0))
    store_tile(out_ptr, acc, rows, cols, M, N)


def scores(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def kernel(q_ptr, keys_ptr, out_ptr, M, N, K, d, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
        head = tl.program_id(1)
        rows, cols = tile_indices(N, TILE_M, TILE_N)
        acc = tl.zeros((TILE_M, TILE_N), tl.float32)
        for k in range(0, K // TILE_K * TILE_K if BUG == "whole steps" else K, TILE_K):
            ks = k + tl.arange(0, TILE_K)
            if BUG == "":  # moves the pointers to the head, where the solution moves the mask
                q = load_tile(q_ptr + head * K, rows, ks, M, K, (d, 1))
                keys = load_tile(keys_ptr + head * K, cols, ks, N, K, (d, 1))
            else:
                q = load_tile(q_ptr, rows, head * K + ks, M, K if BUG == "width K" else d, (d, 1))
                keys = load_tile(keys_ptr, cols, head * K + ks, N, d, (d, 1))
            acc += tl.dot(q, keys.T)
        store_tile(out_ptr + head * M * N, acc, rows, cols, M, N)

    return kernel


@triton.jit
def lora_kernel(
    a_ptr, w_ptr, t_ptr, up_ptr, out_ptr, R, BUG: tl.constexpr, M, N, K, a_strides, w_strides,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    rows, cols = tile_indices(N, TILE_M, TILE_N)
    base, adapter = tl.zeros((TILE_M, TILE_N), tl.float32), tl.zeros((TILE_M, TILE_N), tl.float32)
    width = K if BUG == "width K" else R
    for k in range(0, 1 if BUG == "one step" else R, TILE_K):
        ks = k + tl.arange(0, TILE_K)
        t, up = load_tile(t_ptr, rows, ks, M, width, (R, 1)), load_tile(up_ptr, ks, cols, width, N, (1, R))
        adapter += tl.dot(t, up)
    for k in range(0, K, TILE_K):
        ks = k + tl.arange(0, TILE_K)
        base += tl.dot(load_tile(a_ptr, rows, ks, M, K, a_strides), load_tile(w_ptr, cols, ks, N, K, w_strides).T)
    result = base if BUG == "base" else adapter if BUG == "adapter" else base + adapter
    store_tile(out_ptr, result, rows, cols, M, N)


def lora(bug, **tiles):
    def launcher(a, w, t, up):
        out = a.new_empty(len(a), len(w))
        launch(lora_kernel, a, w, t, up, out, t.shape[1], bug, **tiles)
        return out

    return launcher


def lora_with_out_first(a, w, t, up):
    out = a.new_empty(len(a), len(w))
    launch(lora_kernel, a, w, out, t, up, t.shape[1], "")
    return out


def lora_without_r(a, w, t, up):
    launch(lora_kernel, a, w, t, up, a.new_empty(len(a), len(w)), "")


def lora_in_two_halves(a, w, t, up):
    return lora("base")(a, w, t, up) + lora("adapter")(a, w, t, up)


def program_by_program(M, N, K, TILE_M, TILE_N):
    heights, widths = (
        [min(TILE_M, M - m) for m in range(0, M, TILE_M)],
        [min(TILE_N, N - n) for n in range(0, N, TILE_N)],
    )
    return sum((height + width) * K * 2 for height in heights for width in widths)


ANSWERS = [
    ("weight-gradient", gradient(""), "passed"),
    ("weight-gradient", gradient("="), "last_step_only"),
    ("weight-gradient", gradient("lesson"), "summed_along_rows"),
    ("weight-gradient", gradient("dz as is"), "dz_not_transposed"),
    ("weight-gradient", gradient("no .T"), "piece_not_transposed"),
    ("weight-gradient", gradient("no K mask"), "out_of_bounds"),
    ("weight-gradient", gradient_with_and, "passed"),
    ("head-scores", scores(""), "passed"),
    ("head-scores", scores("as given"), "reads_next_head"),
    ("head-scores", scores("width K"), "later_heads_masked"),
    ("head-scores", scores("whole steps"), "short_step_dropped"),
    ("lora-layer", lora("", TILE_M=64, TILE_N=64, TILE_K=32), "passed"),
    ("lora-layer", lora("base"), "base_only"),
    ("lora-layer", lora("adapter"), "adapter_only"),
    ("lora-layer", lora("one step"), "adapter_cut_short"),
    ("lora-layer", lora("width K"), "out_of_bounds"),
    ("lora-layer", lora_with_out_first, "out_of_bounds"),
    ("lora-layer", lora_without_r, "raised"),
    ("lora-layer", lora_in_two_halves, "not_fused"),
    ("lora-layer", lambda a, w, t, up: matmul(torch.cat([a, t], 1), torch.cat([w, up], 1)), "not_yours"),
    ("tile-loads", program_by_program, "passed"),
    ("tile-loads", lambda *sizes: program_by_program(*sizes) // 2, "elements_not_bytes"),
    ("tile-loads", lambda M, N, K, m, n: 2 * M * K + 2 * N * K, "each_element_once"),
    ("tile-loads", lambda M, N, K, m, n: 2 * M * N * K * (1 / m + 1 / n), "fractions_of_tiles"),
    ("tile-loads", lambda M, N, K, m, n: 2 * (M * K * (N // n) + N * K * (M // m)), "short_tiles_dropped"),
    ("tile-loads", lambda M, N, K, m, n: math.ceil(M / m) * math.ceil(N / n) * (m + n) * K * 2, "masked_lanes_counted"),
]
