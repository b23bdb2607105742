import coda_mini as coda
from coda_mini import Col, Pair, Row, RowSum, Scalar, Table, Tile


def damped(bug):
    @coda.epilogue
    def add_damped(acc, residual: Tile, weight: Col, alpha: Scalar) -> tuple[Tile, Tile, RowSum]:
        x = (acc + residual) * alpha if bug == "both" else acc * alpha + residual
        h = x * weight if bug == "no 1" else x + x * weight
        return x, h, h**2 if bug == "h" else x if bug == "no square" else x**2

    return add_damped


def clipped(steps):
    @coda.epilogue
    def clipped_rope(acc: Pair, rstd: Row, clip: Scalar, angles: Table) -> Pair:
        (u, v), (cos, sin) = acc, angles
        for step in steps.split():
            if step == "scale":
                u, v = u * rstd, v * rstd
            elif step == "turn":
                u, v = u * cos - v * sin, u * sin + v * cos
            else:
                u, v = (coda.where(coda.abs(t) > clip, coda.where(t > 0, clip, -clip), t) for t in (u, v))
        return u, v

    return clipped_rope


def post_norm(bug):
    @coda.epilogue
    def start(acc, residual: Tile, gamma: Col) -> tuple[RowSum, Tile]:
        return (acc + residual) ** 2, (acc + residual) * gamma

    @coda.epilogue
    def start_keeping_x(acc, residual: Tile, gamma: Col) -> tuple[RowSum, Tile, Tile]:
        return *start(acc, residual, gamma), acc + residual

    @coda.epilogue
    def activate(acc, rstd: Row) -> Tile:
        return coda.relu(acc) * rstd

    @coda.epilogue
    def finish(acc, kept: Tile, rstd: Row) -> Tile:
        return acc + kept if bug in ("x", "h") else (acc + kept) * rstd if bug == "both" else acc + kept * rstd

    def post_norm_block(a, w_out, residual, gamma, w_up, w_down):
        first = start_keeping_x if bug in ("x", "stores x") else start
        sumsq, h, *x = coda.gemm(a, w_out, first, residual=residual, gamma=gamma)
        rstd = (sumsq / len(gamma) + 1e-6).rsqrt()
        y = coda.gemm(h, w_up, activate, rstd=rstd)
        return coda.gemm(y, w_down, finish, kept=x[0] if bug == "x" else h, rstd=rstd)

    return post_norm_block


def break_even(crossings, projections):
    def break_even_tokens(d, ffn, qkv):
        weights = 2 * (d * d + projections * ffn * d + ffn * d + qkv * d)
        return round(weights / (2 * crossings * (d + projections * ffn + d + qkv)))

    return break_even_tokens


ANSWERS = [
    ("damped-residual", damped(""), "passed"),
    ("damped-residual", damped("no 1"), "weight_as_gamma"),
    ("damped-residual", damped("both"), "residual_damped"),
    ("damped-residual", damped("h"), "squared_h"),
    ("damped-residual", damped("no square"), "not_squared"),
    ("clipped-rope", clipped("scale clip turn"), "passed"),
    ("clipped-rope", clipped("clip turn scale"), "clipped_before_scale"),
    ("clipped-rope", clipped("turn scale clip"), "clipped_after_turn"),
    ("clipped-rope", clipped("scale clip turn scale"), "scaled_twice"),
    ("post-norm-block", post_norm(""), "passed"),
    ("post-norm-block", post_norm("x"), "pre_norm"),
    ("post-norm-block", post_norm("h"), "h_not_scaled"),
    ("post-norm-block", post_norm("both"), "both_scaled"),
    ("post-norm-block", post_norm("stores x"), "too_many_bytes"),
    ("block-break-even", break_even(2, 2), "passed"),
    ("block-break-even", break_even(1, 2), "one_crossing"),
    ("block-break-even", break_even(2, 1), "no_gate"),
    ("block-break-even", lambda d, ffn, qkv: d * (d + 2 * ffn + qkv) / (4 * d + 4 * ffn + 2 * qkv), "weight_missing"),
]
