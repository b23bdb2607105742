import sympy
import triton
import triton.language as tl

import coda_mini as coda
from coda_mini import ColIndex, Row, RowLogSumExp, RowSum, Scalar


def capped(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def raw_capped_lse(acc, rows, cols, M, N, args):
        cap, partials_ptr = args
        inside = cols[None, :] < N
        if BUG == "mask first":
            acc = tl.where(inside, acc, -float("inf"))
        z = acc if BUG == "no cap" else cap - 2 * cap / (tl.exp(2 * acc / cap) + 1)
        if BUG != "no mask" and BUG != "mask first":
            z += tl.where(inside, 0.0, -1e30)
        peak = tl.max(z, 1) * (0.0 if BUG == "no peak" else 1.0)
        z -= peak[None, :] if BUG == "flat" else peak[:, None]
        lse = tl.log(tl.sum(tl.exp(z), 1)) + (0.0 if BUG == "peak lost" else peak)
        tl.store(partials_ptr + tl.min(cols) // cols.shape[0] * M + rows, lse, rows < M)

    return raw_capped_lse


@coda.epilogue
def shard(acc, target: Row, first: Scalar, column: ColIndex) -> tuple[RowLogSumExp, RowSum]:
    return acc, coda.where(target - first != column, 0.0, acc)


@coda.epilogue
def as_given(acc, target: Row, first: Scalar, column: ColIndex) -> tuple[RowLogSumExp, RowSum]:
    return acc, coda.where(column == target, acc, 0.0)


@coda.epilogue
def backwards(acc, target: Row, first: Scalar, column: ColIndex) -> tuple[RowLogSumExp, RowSum]:
    return acc, coda.where(column == target + first, acc, 0.0)


@coda.epilogue
def three_sums(acc, target: Row, word: ColIndex) -> tuple[RowLogSumExp, RowSum, RowSum]:
    return acc, coda.where(word == target, acc, 0.0), acc


def smoothed(bug):
    def smoothed_loss(h, w, target, smoothing):
        if bug == "stored":
            lse, picked, total = three_sums.apply(coda.gemm(h, w), target=target)
        else:
            lse, picked, total = coda.gemm(h, w, three_sums, target=target)
        mean = total if bug == "sum" else -total / len(w) if bug == "sign" else total / len(w)
        share = 0.0 if bug == "plain" else smoothing
        return (1 - share) * (lse - picked) + share * (-mean if bug == "no lse" else lse - mean)

    return smoothed_loss


lse_0, lse_1, H_0, H_1 = sympy.symbols("lse_0 lse_1 H_0 H_1")
lse = sympy.log(sympy.exp(lse_0) + sympy.exp(lse_1))
first, second = sympy.exp(lse_0 - lse), sympy.exp(lse_1 - lse)

ANSWERS = [
    ("capped-logits", capped(""), "passed"),
    ("capped-logits", capped("no mask"), "edge_counted"),
    ("capped-logits", capped("mask first"), "masked_before_cap"),
    ("capped-logits", capped("peak lost"), "peak_not_restored"),
    ("capped-logits", capped("flat"), "peaks_laid_flat"),
    ("capped-logits", capped("no cap"), "not_capped"),
    ("capped-logits", capped("no peak"), "nan"),
    ("sharded-vocabulary", shard, "passed"),
    ("sharded-vocabulary", as_given, "column_for_word"),
    ("sharded-vocabulary", backwards, "shifted_backwards"),
    ("label-smoothing", smoothed(""), "passed"),
    ("label-smoothing", smoothed("plain"), "not_smoothed"),
    ("label-smoothing", smoothed("sum"), "sum_of_logits"),
    ("label-smoothing", smoothed("no lse"), "lse_left_out_of_mean"),
    ("label-smoothing", smoothed("sign"), "mean_added"),
    ("label-smoothing", smoothed("stored"), "too_many_bytes"),
    ("entropy-merge", lse - first * (lse_0 - H_0) - second * (lse_1 - H_1), "passed"),
    ("entropy-merge", first * H_0 + second * H_1, "shares_only"),
    ("entropy-merge", first * (H_0 + lse_0) + second * (H_1 + lse_1) - lse, "doubt_subtracted"),
    ("entropy-merge", H_0 + H_1, "entropies_added"),
]
