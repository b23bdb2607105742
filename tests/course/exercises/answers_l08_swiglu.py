import math

import torch
import triton
import triton.language as tl

import coda_mini as coda
from coda_mini import Col, Pair, Row, Tile
from coda_mini.course.tiled_gemm import store_tile


def reglu(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def raw_reglu(acc, rows, cols, M, N, args):
        HALF: tl.constexpr = acc.shape[1] // 2
        if BUG == "halves":
            gate, up = tl.split(tl.permute(tl.reshape(acc, (acc.shape[0], 2, HALF)), (0, 2, 1)))
        elif BUG == "sliced":
            gate, up = acc[:, 0::2], acc[:, 1::2]
        elif BUG == "axes":
            gate, up = tl.split(tl.reshape(acc, (acc.shape[0], 2, HALF)))
        else:
            gate, up = tl.split(tl.reshape(acc, (acc.shape[0], HALF, 2)))
        if BUG == "swapped":
            gate, up = up, gate
        out = tl.maximum(gate * up, 0.0) if BUG == "product" else tl.where(gate > 0, gate * up, 0.0)
        even, _ = tl.split(tl.reshape(cols, (HALF, 2)))
        if BUG == "all columns":
            even = cols
        store_tile(args[0], out, rows, even if BUG == "columns" else even // 2, M, N if BUG == "width" else N // 2)

    return raw_reglu


@coda.epilogue
def geglu(acc: Pair, rstd: Row, bias: Pair[Col]) -> Tile:
    gate, up = (half * rstd + its_bias for half, its_bias in zip(acc, bias, strict=True))
    return up * gate * (1 + coda.erf(gate / 2**0.5)) / 2


@coda.epilogue
def as_given(acc: Pair, rstd: Row, bias: Pair[Col]) -> Tile:
    return coda.gelu((acc[0] + bias[0]) * rstd) * (acc[1] + bias[1]) * rstd


@coda.epilogue
def half_mended(acc: Pair, rstd: Row, bias: Pair[Col]) -> Tile:
    return coda.gelu(acc[0] * rstd + bias[0]) * (acc[1] + bias[1]) * rstd


@coda.epilogue
def scaled_last(acc: Pair, rstd: Row, bias: Pair[Col]) -> Tile:
    return coda.gelu(acc[0] + bias[0]) * (acc[1] + bias[1]) * rstd


@coda.epilogue
def power(acc: Pair) -> Tile:
    return acc[0] ** 2 + acc[1] ** 2


@coda.epilogue
def log_power(acc: Pair) -> Tile:
    return coda.log(power(acc) + 1)


@coda.epilogue
def log_square(acc: Pair) -> Tile:
    return coda.log((acc[0] + acc[1]) ** 2 + 1)


def spectrogram(epilogue, stacked=False, fused=True):
    def answer(frames, w_cos, w_sin):
        w = w_cos.new_empty(2 * len(w_cos), w_cos.shape[1])
        w[1::2], w[0::2] = w_cos, w_sin
        w = torch.cat([w_cos, w_sin]) if stacked else w
        return coda.gemm(frames, w, epilogue) if fused else epilogue.apply(coda.gemm(frames, w))

    return answer


def counted(size, TILE_N):
    return sum(start // TILE_N != (start + size - 1) // TILE_N for start in range(0, size * TILE_N, size)) / TILE_N


ANSWERS = [
    ("reglu-pairs", reglu(""), "passed"),
    ("reglu-pairs", reglu("swapped"), "up_as_gate"),
    ("reglu-pairs", reglu("product"), "relu_of_product"),
    ("reglu-pairs", reglu("halves"), "halves_of_tile"),
    ("reglu-pairs", reglu("width"), "out_of_bounds"),
    ("reglu-pairs", reglu("columns"), "unwritten"),
    ("reglu-pairs", reglu("sliced"), "raised"),
    ("reglu-pairs", reglu("axes"), "raised"),
    ("reglu-pairs", reglu("all columns"), "raised"),
    ("geglu-bias", geglu, "passed"),
    ("geglu-bias", as_given, "bias_scaled"),
    ("geglu-bias", half_mended, "up_bias_scaled"),
    ("geglu-bias", scaled_last, "scaled_after_activation"),
    ("power-spectrogram", spectrogram(log_power), "passed"),
    ("power-spectrogram", spectrogram(log_power, stacked=True), "weights_stacked"),
    ("power-spectrogram", spectrogram(log_square), "square_of_sum"),
    ("power-spectrogram", spectrogram(power), "no_logarithm"),
    ("power-spectrogram", spectrogram(log_power, fused=False), "too_many_bytes"),
    ("groups-cut", counted, "passed"),
    ("groups-cut", lambda size, width: size / width, "every_edge_cuts"),
    ("groups-cut", lambda size, width: (size - 1) / width, "no_common_factor"),
    ("groups-cut", lambda size, width: 1 - width / math.lcm(size, width), "share_of_edges"),
]
