"""Answers that need PyTorch only."""

import dataclasses
import json
import random
import subprocess
import sys

import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from coda_mini.course.checks import Formula, Function, Value, evaluate, exercise

SHAPES = [{"M": 24, "N": 24}, {"M": 5, "N": 33}]


def matrix_and_row(M, N):
    return {"x": torch.randn(M, N), "r": torch.rand(M) + 0.5}


def specify(function, **options):
    options = {"cases": SHAPES, "inputs": matrix_and_row} | options
    return exercise("trial", lesson="99_tests", points=1, **options)(function)


def scale(x, r):
    return x * r[:, None]


def scale_in_place(x, r):
    return x.mul_(r[:, None])


def one_element_off(x, r):
    out = scale(x, r)
    out[3, 7] += 0.01
    return out


def last_row_unwritten(x, r):
    out = torch.empty_like(x)
    out[:-1] = scale(x, r)[:-1]
    return out


class Lazy(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("answer", "cause", "words"),
    [
        (lambda x, r: None, "wrong_result", "no `return`"),
        (lambda x, r: (x, r), "wrong_result", "should be one value, and is (out[0], out[1])"),
        (lambda x, r: scale(x, r).sum(0), "wrong_shape", "should have shape [24, 24], and has [24]"),
        (lambda x, r: scale(x, r).T, "transposed", "transposed"),
        (lambda x, r: scale(x, r).view(24, 12, 2).flip(-1).view(24, 24), "swapped_pair", "pair"),
        (lambda x, r: scale(x, r) * 3, "constant_factor", "3 times"),
        (lambda x, r: x, "row_factor", "Each row"),
        (lambda x, r: scale(x, r) * r, "column_factor", "Each column"),
        (lambda x, r: x * 0, "zeros", "zero"),
        (lambda x, r: scale(x, r).sqrt().square(), "nan", "! NaN or infinite"),
        (lambda x, r: scale(x, r).half(), "low_precision", "fp32"),
        (lambda x, r: scale(x.bfloat16().float(), r), "low_precision", "fp32"),
        (lambda x, r: scale(x, r) + 1e-3, "constant_offset", "off by +0.001"),
        (lambda x, r: scale(x, r) + 1e-3 * scale(x, r).sin(), "", "Relative error"),
        (one_element_off, "extra_step", "1 of the 576 elements of out is wrong. The first is out[3, 7]"),
        (last_row_unwritten, "unwritten", "out[23, 0]:\nit was never written"),
        (scale_in_place, "inputs_changed", "`x` was changed"),
        (lambda x, r: x @ x * 0 + scale(x, r), "raised", "Case 2 of 2: M=5, N=33"),
        (lambda x: x, "raised", "TypeError"),
        (lambda x, r: sys.exit(), "raised", "SystemExit"),
        (lambda x, r: scale(x, r).as_subclass(Lazy), "wrong_result", "ordinary"),
        (lambda x, r: scale(x, r).to("meta"), "wrong_result", "device=x.device"),
        (lambda x, r: sympy.I, "raised", "complex"),
        (torch.ones(3), "wrong_form", "must be a function"),
    ],
)
def test_a_wrong_answer_is_explained_or_at_least_not_guessed_at(answer, cause, words, capsys):
    verdict = evaluate(specify(scale), answer, seed=0)
    assert (verdict.status, verdict.cause) == ("wrong", cause), str(verdict)
    assert words in str(verdict)
    assert json.dumps(dataclasses.asdict(verdict))
    assert capsys.readouterr() == ("", "")


def test_an_error_quotes_the_learners_line():
    def answer(x, r):
        return x.no_such_method(r)

    assert "In answer:\n    return x.no_such_method(r)" in evaluate(specify(scale), answer, 0).message


def test_an_interrupt_is_not_swallowed():
    def answer(x, r):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(specify(scale), answer, 0)


def test_an_input_may_be_changed_where_the_exercise_says_so():
    assert evaluate(specify(scale, overwrites=["x"]), scale_in_place, 0).status == "passed"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**64), st.sampled_from([torch.float32, torch.float16, torch.bfloat16]))
def test_a_right_sum_passes_even_when_it_cancels(seed, dtype):
    total = specify(lambda x: (x * 1.1).sum(), cases=[{}], inputs=lambda: {"x": torch.randn(300).to(dtype)})
    assert evaluate(total, lambda x: (x * 1.1).sum(), seed).status == "passed"
    assert evaluate(total, lambda x: x.abs().sum(), seed).status == "wrong"


def test_small_values_are_judged_as_strictly_as_large_ones():
    tiny = specify(lambda x, r: x * 1e-12)
    assert evaluate(tiny, lambda x, r: torch.zeros_like(x), 0).cause == "zeros"


def test_matching_infinities_agree():
    masked = specify(lambda x, r: x.masked_fill(x > 1, -torch.inf))
    assert evaluate(masked, lambda x, r: torch.where(x > 1, -torch.inf, x), 0).status == "passed"
    assert evaluate(masked, lambda x, r: torch.where(x > 1, torch.inf, x), 0).status == "wrong"


def test_the_seed_alone_decides_the_values_and_the_notebooks_state_is_kept():
    before = torch.get_rng_state(), random.getstate()
    verdicts = [evaluate(specify(scale), one_element_off, seed) for seed in (1, 1, 2)]
    assert verdicts[0] == verdicts[1] != verdicts[2]
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]


def test_a_mistake_is_named_only_when_it_alone_fits():
    trial = specify(scale)

    @trial.mistake("wrong axis")
    def wrong_axis(x, r):
        return x * r

    @trial.mistake("by M")
    def by_rows(x, M):
        return x / M

    @trial.mistake("by N")
    def by_columns(x, N):
        return x / N

    assert evaluate(trial, lambda x, r: x * r[None, :], 0).hint == "wrong axis"
    assert evaluate(trial, lambda x, r: x / x.shape[1], 0).cause == "by_columns"  # the second case decides
    assert evaluate(trial, lambda x, r: x / 24 if len(x) == 24 else x, 0).cause == "row_factor"


def test_an_exercise_can_reword_a_general_hint():
    assert evaluate(specify(scale, hints={"zeros": "Mine."}), lambda x, r: x * 0, 0).hint == "Mine."


@pytest.mark.parametrize(
    "broken",
    [
        specify(lambda x, r: 1 / 0),
        specify(scale, inputs=lambda K: {}),
        specify(scale, form=Function(call=lambda answer, x: answer(x, undefined))),  # noqa: F821
    ],
)
def test_a_broken_exercise_is_not_the_learners_fault(broken):
    verdict = evaluate(broken, scale, 0)
    assert (verdict.status, verdict.cause) == ("fault", "checker")


def test_a_blank_makes_a_failing_answer_unattempted():
    def stub(x, r):
        ...  # noqa: PIE790
        return x

    def right_with_leftover(x, r):
        ...  # noqa: PIE790
        return scale(x, r)

    for answer in (stub, ..., {"a": ...}):
        verdict = evaluate(specify(scale), answer, 0)
        assert verdict.status == "unattempted" and "\n" not in str(verdict)
    assert evaluate(specify(scale), right_with_leftover, 0).status == "passed"
    assert evaluate(specify(scale), lambda x, r: x[..., None], 0).status == "wrong"


def test_a_formula_is_tested_by_substitution():
    square = specify(
        lambda a, b: (a + b) ** 2, form=Formula(), inputs=lambda: {"a": random.random(), "b": random.random()}
    )
    a, b, c = sympy.symbols("a b c", positive=True)
    assert evaluate(square, a**2 + 2 * a * b + b**2, 0).status == "passed"
    assert evaluate(square, lambda a, b: (a + b) * (b + a), 0).status == "passed"
    assert evaluate(square, a**2 + b**2, 0).status == "wrong"
    assert evaluate(square, 1, 0).status == "wrong"
    assert "uses c. It may use only a, b" in evaluate(square, a + c, 0).message


def test_a_formula_may_hold_sums_and_matrices():
    x, k, N = sympy.IndexedBase("x"), sympy.Symbol("k", integer=True), sympy.Symbol("N", integer=True)
    sumsq = specify(lambda x: x @ x, form=Formula(), inputs=lambda N: {"x": torch.randn(N), "N": N})
    assert evaluate(sumsq, sympy.Sum(x[k] ** 2, (k, 0, N - 1)), 0).status == "passed"
    X = sympy.MatrixSymbol("x", 3, N)
    gram = specify(lambda x: x @ x.T, form=Formula(), inputs=lambda N: {"x": torch.randn(3, N)})
    assert evaluate(gram, X * X.T, 0).status == "passed"


@pytest.mark.parametrize(
    ("right", "also_right", "wrong", "words"),
    [
        (67_108_864, 2.0**26, 67_108_865, "too high"),
        (0.75, sympy.Rational(3, 4), 0.5, "too low"),
        ({"relu", "abs"}, ["abs", "relu"], {"relu", "exp"}, "holds 1 that it should not, and lacks 1"),
        ({"a": True, "b": "row"}, {"b": "row", "a": True}, {"a": True, "b": "col"}, "['b'] is 'col'"),
    ],
)
def test_a_value_is_judged_without_being_given_away(right, also_right, wrong, words):
    trial = specify(lambda: right, form=Value(), cases=[{}], inputs=None)
    assert evaluate(trial, also_right, 0).status == "passed"
    message = str(evaluate(trial, wrong, 0))
    assert words in message
    assert not any(secret in message for secret in ("67,108,864", "0.75", "abs", "row"))


def test_without_triton_a_pytorch_exercise_works_and_a_kernel_exercise_says_why_not():
    script = """
import sys
sys.modules["triton"] = None
from coda_mini.course.checks import catalog, evaluate
exercises = catalog()
print(evaluate(exercises["softmax-saving"], exercises["softmax-saving"].specification, 0).status)
print(evaluate(exercises["softmax-rows"], lambda x: x, 0).cause)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["passed", "no_triton"], done.stderr
