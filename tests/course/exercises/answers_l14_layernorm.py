import coda_mini as coda
from coda_mini import Col, Pair, Row, RowSum, Tile


def bert(bug):
    @coda.epilogue
    def add_layernormed(acc, h: Tile, shift: Row, mean: Row, rstd: Row, gamma: Col, beta: Col) -> Tile:
        centred = {
            "": h + shift * gamma - mean * gamma,
            "whole mean": h - mean * gamma,
            "no gamma": h - (mean - shift),
            "divides": (h / gamma + shift - mean) * gamma,
        }
        return centred[bug] * rstd + (beta + acc)

    return add_layernormed


def gated(finish):
    @coda.epilogue
    def layernorm_swiglu(acc: Pair, mean: Row, rstd: Row, w_gamma: Pair[Col], bias: Pair[Col]) -> Tile:
        gate, up = (finish(acc[i], mean * w_gamma[i], rstd, bias[i]) for i in (0, 1))
        return gate * up * coda.sigmoid(gate)

    return layernorm_swiglu


@coda.epilogue
def summed(acc) -> tuple[RowSum, RowSum, Tile]:
    return acc, acc**2, acc


@coda.epilogue
def score(acc, excess: Row, length: Row, t_mean: Col, t_length: Col) -> Tile:
    return (acc - excess * t_mean) / (length * t_length)


def correlate(bug):
    def correlations(a, w0, templates, t_mean, t_length):
        total, sumsq, e = coda.gemm(a, w0, summed)
        length = (sumsq if bug == "length" else sumsq - total**2 / len(w0)).sqrt()
        if bug == "centres":
            templates, total = (templates - t_mean[:, None]).to(e.dtype), 0 * total
        excess = total * {"means": 1 / len(w0), "none": 0, "twice": 2}.get(bug, 1)
        return coda.gemm(e, templates, score, excess=excess, length=length, t_mean=t_mean, t_length=t_length)

    return correlations


ANSWERS = [
    ("bert-residual", bert(""), "passed"),
    ("bert-residual", bert("whole mean"), "shifted_twice"),
    ("bert-residual", bert("no gamma"), "bare_mean"),
    ("bert-residual", bert("divides"), "nan"),
    ("layernorm-swiglu", gated(lambda acc, excess, r, bias: acc * r + (bias - excess * r)), "passed"),
    ("layernorm-swiglu", gated(lambda acc, excess, r, bias: acc * r - excess + bias), "correction_not_scaled"),
    ("layernorm-swiglu", gated(lambda acc, excess, r, bias: (acc - excess + bias) * r), "bias_scaled"),
    ("correlation-scores", correlate(""), "passed"),
    ("correlation-scores", correlate("means"), "means_not_summed"),
    ("correlation-scores", correlate("none"), "means_not_summed"),
    ("correlation-scores", correlate("twice"), "corrected_twice"),
    ("correlation-scores", correlate("length"), "length_not_centred"),
    ("correlation-scores", correlate("centres"), "too_many_bytes"),
    ("fold-the-mean", lambda w, gamma: w * gamma - (w @ gamma)[:, None] / len(gamma), "passed"),
    ("fold-the-mean", lambda w, gamma: (w - w.mean(1, keepdim=True)) * gamma, "centred_before_gamma"),
    ("fold-the-mean", lambda w, gamma: (w - w.mean(0)) * gamma, "centred_columns"),
    ("fold-the-mean", lambda w, gamma: w * gamma - (w * gamma).sum(1, keepdim=True), "whole_w_gamma"),
]
