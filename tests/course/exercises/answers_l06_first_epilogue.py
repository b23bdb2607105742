import triton
import triton.language as tl

import coda_mini as coda
from coda_mini import Col, ColIndex, Row, Scalar, Tile
from coda_mini.course.tiled_gemm import store_tile


def distances(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def raw_distances(acc, rows, cols, M, N, args):
        a_sq = tl.load(args[0] + rows, rows < (N if BUG == "masked by N" else M))
        w_sq = tl.load(args[1] + cols, cols < N)
        if BUG == "flat":
            squares = a_sq + w_sq
        elif BUG == "swapped":
            squares = a_sq[None, :] + w_sq[:, None]
        else:
            squares = tl.expand_dims(a_sq, 1) + w_sq
        store_tile(args[2], squares - acc - (0.0 if BUG == "once" else acc), rows, cols, M, N)

    return raw_distances


def branch(keep_kind, scale_kind):
    @coda.epilogue
    def add_branch(acc, layer_scale: scale_kind, keep: keep_kind, residual: Tile) -> Tile:
        return coda.where(keep > 0, acc * layer_scale * keep + residual, residual)

    return add_branch


def alibi(first=0, sign=1, fill=-float("inf"), position_kind=Row):
    FIRST, SIGN, FILL = first, sign, fill

    @coda.epilogue
    def scores(acc, slope: Scalar, scale: Scalar, j: ColIndex, position: position_kind) -> Tile:
        return coda.where(j + FIRST > position, FILL, acc * scale + SIGN * slope * (j - position))

    return scores


@coda.epilogue
def alibi_expecting_keys(acc, position: Row, key: Col, scale: Scalar, slope: Scalar) -> Tile:
    return coda.where(key <= position, scale * acc - slope * (position - key), -float("inf"))


ANSWERS = [
    ("squared-distances", distances(""), "passed"),
    ("squared-distances", distances("flat"), "a_sq_laid_flat"),
    ("squared-distances", distances("swapped"), "axes_swapped"),
    ("squared-distances", distances("once"), "product_counted_once"),
    ("squared-distances", distances("masked by N"), "out_of_bounds"),
    ("stochastic-depth", branch(Row, Col), "passed"),
    ("stochastic-depth", branch(Col, Col), "keep_by_column"),
    ("stochastic-depth", branch(Row, Row), "scale_by_row"),
    ("stochastic-depth", branch(Col, Row), "kinds_swapped"),
    ("alibi-scores", alibi(), "passed"),
    ("alibi-scores", alibi(first=1), "own_position_masked"),
    ("alibi-scores", alibi(sign=-1), "distance_rewarded"),
    ("alibi-scores", alibi(fill=0.0), "masked_with_zero"),
    ("alibi-scores", alibi(first=-1000), "not_masked"),
    ("alibi-scores", alibi(position_kind=Col), "position_by_column"),
    ("alibi-scores", alibi_expecting_keys, "raised"),
    ("chain-bytes", {"training": 7.0, "fused": 5.0, "unfused": 17.0}, "passed"),
    ("chain-bytes", {"unfused": 15, "fused": 5, "training": 7}, "product_never_stored"),
    ("chain-bytes", {"unfused": 17, "fused": 2, "training": 4}, "inputs_are_free"),
    ("chain-bytes", {"unfused": 18, "fused": 6, "training": 8}, "mask_of_two_bytes"),
    ("chain-bytes", {"unfused": 17, "fused": 5, "training": 9}, "product_read_back"),
    ("chain-bytes", {"unfused": 19, "fused": 5, "training": 7}, "wrong"),
]
