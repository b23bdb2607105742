"""The judge's side alone, with PyTorch standing in for a candidate's kernels."""

import pytest
import torch
import torch.nn.functional as F

from coda_mini.course.checks.verdict import Rejected
from coda_mini.judge.verifier import acceptance_rules, cases, worker
from coda_mini.judge.verifier.case_suite import CaseSuite
from coda_mini.judge.verifier.fp64_reference import Work
from coda_mini.judge.verifier.task import TaskError, find, load, shipped
from tests.judge.verifier.candidates import TINY, loss_task, write

H100 = {"multiprocessor_count": 132, "sm_clock_rate": 1_980_000, "mem_clock_rate": 2_619_000, "mem_bus_width": 5120}
H100 |= {"major": 9, "l2_bytes": 50 * 2**20}


def suite_of(folder, source, seed=0):
    return CaseSuite(find(write(folder / "task.py", source)), seed, "cpu")


def reason_for(suite, function):
    for expected in suite.expectations:
        outputs = cases.outputs_of(function(*cases.draw(expected.task, expected.case, "cpu")))
        values = {label: worker._encode(sample) for label, sample in cases.samples(outputs, expected.case).items()}
        try:
            acceptance_rules.check_values(
                {"shapes": {k: list(x.shape) for k, x in outputs.items()}, "values": values}, expected
            )
        except Rejected as rejected:
            return rejected.verdict.cause
    return None


def delayed_scale(x, gamma, w, target, eps):
    rstd = torch.rsqrt(x.float().square().mean(1, keepdim=True) + eps)
    losses = F.cross_entropy((x * gamma).float() @ w.float().T * rstd, target, reduction="none")
    return losses, losses.mean()


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_a_delayed_row_scale_is_within_the_budget(tmp_path, dtype, seed):
    assert reason_for(suite_of(tmp_path, loss_task(dtype), seed), delayed_scale) is None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", shipped())
def test_a_shipped_task_allows_pytorchs_rounding_but_not_fp8(name, seed):
    suite = CaseSuite(find(name), seed, "cpu")
    reference = suite.expectations[0].task.reference

    def in_fp8(*inputs):
        return reference(*(x.to(torch.float8_e5m2).to(x.dtype) if x.ndim == 2 else x for x in inputs))

    assert reason_for(suite, reference) is None
    assert reason_for(suite, in_fp8) in ("imprecise", "wrong_values")


def z_loss(logits_in_sum=lambda z: z, pick=lambda target: target >= 0, dtype=torch.float32):
    def candidate(h, w_head, target):
        z = h.float() @ w_head.float().T * h.shape[-1] ** -0.5
        lse = logits_in_sum(z).logsumexp(1)
        return (lse - z.gather(1, target[:, None])[:, 0] * pick(target)).to(dtype), (1e-4 * lse**2).to(dtype)

    return candidate


SLIPS = {
    "one column of padding": {"logits_in_sum": lambda z: F.pad(z, (0, 1))},
    "no last column": {"logits_in_sum": lambda z: z[:, :-1]},
    "no first column": {"logits_in_sum": lambda z: z[:, 1:]},
    "no target 0": {"pick": lambda target: target > 0},
    "no last target": {"pick": lambda target: target < 271},
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_slip_at_the_edge_of_a_reduction_is_rejected_on_every_draw(seed, dtype):
    suite = CaseSuite(find("z-loss"), seed, "cpu")
    assert reason_for(suite, z_loss(dtype=dtype)) is None
    assert [name for name, slip in SLIPS.items() if not reason_for(suite, z_loss(**slip, dtype=dtype))] == []


def task_on_rows(reference):
    inputs = "def make_inputs(rows):\n    return torch.randn(rows, 200).bfloat16()"
    return f"import torch\nimport torch.nn.functional as F\n{inputs}\ndef reference(x):\n    return {reference}\n"


@pytest.mark.parametrize(("axis", "padding"), [(1, lambda x: (0, 56)), (0, lambda x: (0, 0, 0, -len(x) % 8))])
def test_a_maximum_must_not_count_padding(tmp_path, axis, padding):
    suite = suite_of(tmp_path, task_on_rows(f"x.amax({axis})"))
    suite.expectations = [one for one in suite.expectations if one.case.sizes["rows"] > 1]
    assert reason_for(suite, lambda x: x.amax(axis)) is None
    assert reason_for(suite, lambda x: F.pad(x, padding(x)).amax(axis)) == "assumes_distribution"


def test_an_fp32_reduction_gets_a_smaller_budget_than_a_bf16_output(tmp_path):
    suite = suite_of(tmp_path, task_on_rows("x.float().square().sum(1)"))
    assert reason_for(suite, lambda x: (x * x).float().sum(1)) is None
    assert reason_for(suite, lambda x: x.float().square().sum(1).bfloat16()) is None
    assert reason_for(suite, lambda x: x.float().square().sum(1) * 1.005) == "imprecise"


@pytest.mark.parametrize("reference", ["F.batch_norm(x, None, None, training=True)", "x / x.std(0)"])
def test_a_task_with_no_value_at_one_row_is_judged_on_the_rest(tmp_path, reference):
    suite = suite_of(tmp_path, task_on_rows(reference))
    assert suite.notes == ["Not tried, as the task has no value there: a ragged size (rows=1)."]
    assert reason_for(suite, suite.expectations[0].task.reference) is None
    assert reason_for(suite, lambda x: 2 * x) == "wrong_values"


def test_a_stated_budget_is_held_to(tmp_path):
    def in_fp16(x, w, r):
        return x.half().float() @ w.T + r.relu()

    assert reason_for(suite_of(tmp_path, TINY), in_fp16) == "imprecise"
    assert reason_for(suite_of(tmp_path, f"{TINY}\nBUDGET = 1e-3"), in_fp16) is None
    assert reason_for(suite_of(tmp_path, f"{TINY}\nBUDGET = 1e-9"), lambda x, w, r: x @ w.T + r.relu()) == "imprecise"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lone_sum_that_cancels_is_not_held_against_a_candidate(tmp_path, seed):
    task = TINY.replace("x @ w.T + torch.relu(r)", "(x @ w.T).sum()").replace(
        "width), torch", "width).bfloat16(), torch"
    )
    suite = suite_of(
        tmp_path, task.replace("1e-5,", "torch.tensor(1), ").replace("(x @ w.T)", "(x.float() @ w.T)"), seed
    )
    assert reason_for(suite, lambda x, w, r: (x.float() @ w.T).bfloat16().float().sum()) is None


def test_one_wrong_element_is_enough(tmp_path):
    def last_is_wrong(x, w, r):
        out = x @ w.T + r.relu()
        out[-1, -1] += 1e-7
        return out

    assert reason_for(suite_of(tmp_path, TINY), last_is_wrong) == "wrong_values"


def test_the_expected_result_stays_in_fp64_when_the_reference_says_float(tmp_path):
    [plain, cast] = [
        suite_of(tmp_path, source).expectations[0].want["out"]
        for source in (TINY, TINY.replace("x @ w.T", "(x.float() @ w.T.to(torch.bfloat16)).half()"))
    ]
    assert cast.dtype == torch.float64 and torch.equal(plain, cast)


def test_inputs_outside_the_tasks_domain_are_skipped_and_named(tmp_path):
    suite = suite_of(tmp_path, TINY.replace("torch.relu(r)", "r.log()"))
    assert {"negative", "zeros", "flipped"}.isdisjoint(expected.case.kind for expected in suite.expectations)
    assert len(suite.notes) == 3 and "random signs" in suite.notes[1]


def test_a_suite_leaves_the_callers_generator_and_dtype_alone(tmp_path):
    before = torch.get_rng_state()
    suite_of(tmp_path, TINY)
    assert torch.equal(before, torch.get_rng_state()) and torch.get_default_dtype() == torch.float32


def test_a_large_output_is_sampled_at_the_same_places_on_both_sides():
    output, case = torch.arange(2**21).view(1024, -1), cases.plan(0, None)[0]
    first, second = (cases.samples({"out": x}, case)["out"] for x in (output, output.T.contiguous().T))
    assert len(first) == cases.MOST_COMPARED and torch.equal(first, second) and first.max() > 2**21 - 1024


def test_the_timed_inputs_are_drawn_on_the_device():
    task = load(
        "import torch\nseen = []\ndef make_inputs(rows):\n    seen.append(torch.ones(rows))\n    return seen", "t"
    )
    cases.draw(task, cases.Case("fresh", {"rows": 4}, 0, full_size=True), "meta")
    assert [x.device.type for x in task.seen] == ["meta"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import torch", "must define `make_inputs"),
        (TINY.replace("def reference", "def other"), "must define `reference"),
        (f"{TINY}\nimport no_such_module", "no_such_module"),
        (f"{TINY}\nraise SystemExit", "SystemExit"),
        (f"{TINY}\ndef (", "cannot be read"),
        (f"{TINY}\nBUDGET = '1%'", "BUDGET"),
        (f"{TINY}\nTIMED = 4096", "TIMED"),
        (TINY.replace("torch.randn", "torch.ones").replace("torch.rand", "torch.ones"), "same values every time"),
        (f"import itertools\nCALLS = itertools.count(){TINY.replace('1e-5', 'next(CALLS)')}", "from the same seed"),
        (TINY.replace("    return torch.randn", "    assert rows % 2 == 0\n    return torch.randn"), "rows=31"),
        (TINY.replace("return torch.randn", "return [1], torch.randn"), "tensors and numbers"),
        (TINY.replace("return x @", "x @"), "must return a real tensor"),
        (TINY.replace("torch.relu(r)", "x.log().sum()"), "NaN"),
        (TINY.replace("torch.relu(r)", "r.relu_()"), "changes one of its inputs"),
    ],
)
def test_a_bad_task_is_refused_with_the_cause(tmp_path, source, words):
    with pytest.raises(TaskError, match=words):
        suite_of(tmp_path, source)


def test_the_physical_limit_is_the_slower_of_arithmetic_and_memory():
    assert acceptance_rules.least_ms(Work(0, 10**12, 0), H100) == pytest.approx(0.934, rel=1e-3)
    assert acceptance_rules.least_ms(Work(0, 10**9, 10**9), H100) == pytest.approx(0.2827, rel=1e-3)


@pytest.mark.parametrize("ms", [0.9, 0.0, float("nan")])
def test_a_time_below_the_physical_limit_is_a_failure(ms):
    acceptance_rules.check_time(1.0, 0.934)
    with pytest.raises(Rejected) as rejected:
        acceptance_rules.check_time(ms, 0.934)
    assert rejected.value.verdict.cause == "too_fast"


HABIT = """
import torch

SHARED = torch.Generator().manual_seed(0)

def make_inputs(rows):
    {first}
    return torch.randn(rows, 32, generator=g), torch.nn.init.normal_(torch.empty(64, 32), generator=g)

def reference(x, w):
    return x @ w.T
"""


@pytest.mark.parametrize(
    "first", ["torch.manual_seed(0); g = None", "g = torch.manual_seed(0)", "g = torch.Generator()", "g = SHARED"]
)
def test_a_task_that_seeds_itself_is_judged_on_fresh_values(tmp_path, first):
    state = torch.get_rng_state()
    suite, memory = suite_of(tmp_path, HABIT.format(first=first)), {}
    assert torch.equal(state, torch.get_rng_state()) and not suite.notes
    assert suite.fingerprint != suite_of(tmp_path, HABIT.format(first=first), seed=1).fingerprint
    assert reason_for(suite, lambda x, w: x @ w.T) is None
    assert reason_for(suite, lambda x, w: x @ memory.setdefault("w", w).T) == "cached"


@pytest.mark.parametrize("start", ["zeros", "ones"])
def test_an_input_left_at_its_initial_value_cannot_be_ignored(tmp_path, start):
    source = TINY.replace("torch.rand(rows, width + 16) * 1e-4", f"torch.{start}(width + 16)")
    suite, usual = suite_of(tmp_path, source), float(start == "ones")
    assert [note[:33] for note in suite.notes] == ["Input 3 is the same on every draw"]
    assert reason_for(suite, lambda x, w, r: x @ w.T + r.relu()) is None
    assert reason_for(suite, lambda x, w, r: x @ w.T + usual) == "assumes_distribution"
