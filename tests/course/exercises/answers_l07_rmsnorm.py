import sympy
import torch
import triton
import triton.language as tl

import coda_mini as coda
from coda_mini import Col, Row, RowSum, Tile
from coda_mini.course.tiled_gemm import store_tile


def peaks(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def raw_peaks(acc, rows, cols, M, N, args):
        store_tile(args[0], acc, rows, cols, M, N)
        size = acc if BUG == "signed" else tl.maximum(acc, -acc)
        slot = 0 if BUG == "one slot" else tl.program_id(0) if BUG == "program id" else tl.min(cols) // cols.shape[0]
        offsets = rows * tl.cdiv(N, cols.shape[0]) + slot if BUG == "by token" else slot * M + rows
        peak = tl.max(size) if BUG == "no axis" else tl.max(size, 0) if BUG == "axis 0" else tl.max(size, 1)
        tl.store(args[1] + offsets, peak, rows < M)

    return raw_peaks


def gates(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def raw_gates(acc, rows, cols, M, N, args):
        if BUG == "":
            acc = tl.where(cols[None, :] < N, acc, -float("inf"))
        if BUG == "zeroes acc":
            acc = tl.where(cols[None, :] < N, acc, 0.0)
        gate = tl.sigmoid(acc)
        store_tile(args[0], gate, rows, cols, M, N)
        if BUG == "upright":
            gate = tl.where(cols[:, None] < N, gate, 0.0)
        if BUG == "masks rows":
            gate = tl.where(rows[:, None] < M, gate, 0.0)
        slot = tl.program_id(0) % tl.cdiv(N, acc.shape[1])
        tl.store(args[1] + slot * M + rows, tl.sum(acc if BUG == "sums acc" else gate, 1), rows < M)

    return raw_gates


@coda.epilogue
def embed(acc, bias: Col) -> tuple[RowSum, RowSum, Tile]:
    return (acc + bias) ** 2, acc**2, acc + bias


@coda.epilogue
def divide(acc, length: Row) -> Tile:
    return acc / length


def cosine(bug):
    def cosine_logits(a, w0, bias, classes, scale):
        sumsq, before_bias, e = coda.gemm(a, w0, embed, bias=bias)
        if bug == "a pass":
            sumsq = torch.linalg.vector_norm(e, dim=1).square()
        sumsq = before_bias if bug == "acc" else sumsq / len(w0) if bug == "rms" else sumsq
        length = sumsq if bug == "no root" else sumsq.sqrt()
        return coda.gemm(e, classes, divide, length=length if bug == "no scale" else length / scale)

    return cosine_logits


yy, ss, su, uu, d, eps = sympy.symbols("yy ss su uu d eps")
rms = sympy.sqrt(yy / d + eps)

ANSWERS = [
    ("peak-partials", peaks(""), "passed"),
    ("peak-partials", peaks("signed"), "signed_maximum"),
    ("peak-partials", peaks("axis 0"), "peaks_of_columns"),
    ("peak-partials", peaks("no axis"), "peak_of_whole_tile"),
    ("peak-partials", peaks("by token"), "laid_out_by_token"),
    ("peak-partials", peaks("one slot"), "unwritten"),
    ("peak-partials", peaks("program id"), "out_of_bounds"),
    ("router-sums", gates(""), "passed"),
    ("router-sums", gates("as given"), "spare_lanes_counted"),
    ("router-sums", gates("zeroes acc"), "spare_lanes_counted"),
    ("router-sums", gates("masks rows"), "spare_lanes_counted"),
    ("router-sums", gates("upright"), "mask_upright"),
    ("router-sums", gates("sums acc"), "summed_before_sigmoid"),
    ("cosine-classifier", cosine(""), "passed"),
    ("cosine-classifier", cosine("rms"), "divided_by_rms"),
    ("cosine-classifier", cosine("no root"), "no_root"),
    ("cosine-classifier", cosine("acc"), "measured_before_bias"),
    ("cosine-classifier", cosine("no scale"), "not_scaled"),
    ("cosine-classifier", cosine("a pass"), "too_many_bytes"),
    ("cosine-classifier", lambda a, w0, bias, classes, scale: coda.gemm(a, w0, embed, bias), "raised"),
    ("sandwich-norm", (ss * rms**2 + 2 * su * rms + uu) / rms**2, "passed"),
    ("sandwich-norm", ss + uu / rms**2, "no_cross_term"),
    ("sandwich-norm", ss + su / rms + uu / rms**2, "cross_term_once"),
    ("sandwich-norm", ss + (2 * su + uu) / rms, "scale_not_squared"),
    ("sandwich-norm", ss + 2 * su / sympy.sqrt(yy + eps) + uu / (yy + eps), "sum_for_mean"),
]
