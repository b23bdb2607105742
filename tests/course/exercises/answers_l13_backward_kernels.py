import coda_mini as coda
from coda_mini import Col, ColSum, Pair, Row, RowSum, Scalar, Tile


def reglu(bug):
    @coda.epilogue
    def reglu_backward(dy, z: Pair) -> tuple[Pair, RowSum]:
        gate, up = z
        dy = 1.0 if bug == "no dy" else dy
        d_up = dy * (gate if bug == "no relu" else coda.relu(gate))
        d_gate = dy * up * (coda.relu(gate) if bug == "value" else coda.where(gate > 0, 1.0, 0.0))
        s = {"": 2 * up * d_up, "y dy": coda.relu(gate) * up * dy}.get(bug, gate * d_gate + up * d_up)
        return (d_gate, d_up), s

    return reglu_backward


def layer_scale(bug):
    @coda.epilogue
    def layer_scale_backward(acc, d_residual: Tile, branch: Tile, scale: Col) -> tuple[Tile, Tile, ColSum]:
        d_branch = acc * scale + d_residual * scale
        wrong = {"as given": acc * branch, "d_branch": d_branch * branch}
        return acc + d_residual, d_branch, wrong.get(bug, acc * branch + d_residual * branch)

    return layer_scale_backward


@coda.epilogue
def dots(acc, other: Tile) -> RowSum:
    return acc * other


@coda.epilogue
def finish(acc, e: Tile, along: Row, r: Row, scale: Scalar) -> Tile:
    return acc * (r * scale) - e * along


def cosine(bug):
    def cosine_backward(d_logits, logits, e, r, classes, scale):
        factor = {"no s": 0, "mean": 1 / e.shape[1], "twice": scale}.get(bug, 1)
        along = dots.apply(logits, other=d_logits) * r * r * factor
        inputs = {"e": e, "along": along, "r": r, "scale": 1 if bug == "no scale" else scale}
        if bug == "a pass":
            return finish.apply(d_logits @ classes, **inputs)
        return coda.gemm(d_logits, classes.T, finish, **inputs)

    return cosine_backward


ANSWERS = [
    ("reglu-backward", reglu(""), "passed"),
    ("reglu-backward", reglu("no relu"), "shut_gate_passes"),
    ("reglu-backward", reglu("value"), "value_for_slope"),
    ("reglu-backward", reglu("no dy"), "slopes_alone"),
    ("reglu-backward", reglu("y dy"), "half_the_statistic"),
    ("layer-scale-backward", layer_scale(""), "passed"),
    ("layer-scale-backward", layer_scale("as given"), "one_path"),
    ("layer-scale-backward", layer_scale("d_branch"), "scale_in_its_own_gradient"),
    ("cosine-backward", cosine(""), "passed"),
    ("cosine-backward", cosine("no s"), "correction_lost"),
    ("cosine-backward", cosine("mean"), "correction_lost"),
    ("cosine-backward", cosine("twice"), "scaled_twice"),
    ("cosine-backward", cosine("no scale"), "accumulator_not_scaled"),
    ("cosine-backward", cosine("a pass"), "too_many_bytes"),
]
