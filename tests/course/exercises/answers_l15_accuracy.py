import torch

import coda_mini as coda
from coda_mini import Col, ColSum, Tile


def worst(dim=1, scale=lambda got, truth, dim: truth.square().sum(dim)):
    def worst_token(got, truth):
        got = got.double()
        error, token = ((got - truth).square().sum(dim) / scale(got, truth, dim)).sqrt().max(0)
        return int(token), float(error)

    return worst_token


def count_until_stuck(dtype, start):
    total = torch.tensor(start, dtype=dtype)
    while total + 1 != total:
        total += 1
    return int(total)


STALLS = {
    "bf16": count_until_stuck(torch.bfloat16, 0),
    "fp16": count_until_stuck(torch.float16, 0),
    "fp32": count_until_stuck(torch.float32, 2**24 - 100),
}


@coda.epilogue
def by_threshold(acc, bias: Col) -> Tile:
    z = acc + bias
    return coda.where(z > 20, z, coda.log(1 + coda.exp(z)))


@coda.epilogue
def as_given(acc, bias: Col) -> Tile:
    return coda.log(1 + coda.exp(acc + bias))


@coda.epilogue
def always_factored(acc, bias: Col) -> Tile:
    return acc + bias + coda.log(1 + coda.exp(-acc - bias))


@coda.epilogue
def remainder_only(acc, bias: Col) -> Tile:
    return coda.log(1 + coda.exp(-coda.abs(acc + bias)))


@coda.epilogue
def through_sigmoid(acc, bias: Col) -> Tile:
    return -coda.log(coda.sigmoid(-acc - bias))


@coda.epilogue
def moments(acc, guess: Col, taken: Col) -> tuple[ColSum, ColSum, Tile]:
    return guess - acc, (guess - acc) ** 2, acc - taken


def statistics(bug):
    def batch_statistics(a, w, running_mean):
        guess = 0.0 if bug == "no shift" else running_mean
        below, squares, y = coda.gemm(a, w, moments, guess=guess, taken=guess if bug == "shifted y" else 0.0)
        below, squares = below / len(a), squares / len(a)
        variance = y.var(0, correction=0) if bug == "a pass" else squares if bug == "trusts" else squares - below**2
        return y, -below if bug == "not restored" else guess - below, variance

    return batch_statistics


ANSWERS = [
    ("worst-token", worst(), "passed"),
    ("worst-token", worst(scale=lambda *_: 1), "absolute_error"),
    ("worst-token", worst(scale=lambda got, truth, dim: truth.square().sum()), "one_denominator"),
    ("worst-token", worst(dim=0), "worst_feature"),
    ("worst-token", worst(scale=lambda got, truth, dim: got.square().sum(dim)), "divided_by_got"),
    ("stalled-count", STALLS, "passed"),
    ("stalled-count", {"bf16": 128, "fp16": 1024, "fp32": 2**23}, "gaps_of_one"),
    ("stalled-count", {"bf16": 512, "fp16": 4096, "fp32": 2**25}, "gaps_of_four"),
    ("softplus-overflow", by_threshold, "passed"),
    ("softplus-overflow", as_given, "exp_overflows"),
    ("softplus-overflow", through_sigmoid, "exp_overflows"),
    ("softplus-overflow", always_factored, "other_side_overflows"),
    ("softplus-overflow", remainder_only, "factor_dropped"),
    ("batch-statistics", statistics(""), "passed"),
    ("batch-statistics", statistics("not restored"), "shift_not_restored"),
    ("batch-statistics", statistics("trusts"), "guess_trusted"),
    ("batch-statistics", statistics("shifted y"), "shifted_output"),
    ("batch-statistics", statistics("a pass"), "too_many_bytes"),
    ("batch-statistics", statistics("no shift"), "wrong"),
]
