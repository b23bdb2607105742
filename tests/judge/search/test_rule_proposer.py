"""The proposer with no model, on chains that it was and was not written for."""

import dataclasses
import itertools
import math
import random
import subprocess
import sys
from unittest import mock

import pytest
import torch

from coda_mini.gpus import CARDS, compile_only
from coda_mini.interpreter.launch_trace import watch
from coda_mini.judge.search import SearchError, beam_search, fusion_plans, rule_proposer, search, task_chain
from coda_mini.judge.verifier.task import find, load, shipped
from tests.judge.search import quick_judge

NORM = quick_judge.examples()[0]


@pytest.fixture
def run(tmp_path):
    def run(task, judge=quick_judge.verify_many, **options):
        if "\n" in task:
            (tmp_path / "task.py").write_text(task, encoding="utf-8")
            task = tmp_path / "task.py"
        with mock.patch.object(beam_search, "verify_many", judge):
            return search(task, out=tmp_path, progress=lambda _: None, **options)

    return run


def carries(result):
    return {one.proposal.note: one.report.accepted for one in result.attempts if one.proposal.note.startswith("carry")}


def test_the_row_scale_moves_and_gamma_does_not(run):
    result = run(NORM)
    assert carries(result) == {
        "carry `x * rstd` past `h @ w_up.T`": True,
        "carry `normed * gamma` past `h @ w_up.T`": False,
    }
    assert result.attempts[0].report.launches == 6 and result.winner.report.launches == 2
    assert "return x, x * x, x * gamma" in result.winner.proposal.source
    assert "def up_epilogue(acc, rstd: Row) -> Tile:\n    return acc * rstd" in result.winner.proposal.source
    assert (len(result.attempts), result.attempts[-1].round) == (7, 2)


def test_gamma_moves_when_the_weights_allow_it(run):
    diagonal = NORM.replace("    return tuple(", "    w_up = w_up.diag().diag()\n    return tuple(")
    assert list(carries(run(diagonal)).values()) == [True, True]


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("clamped-expert", 2), ("gated-residual", 2), ("softcap-loss", 2), ("sub-norm", 2), ("z-loss", 1)],
)
def test_every_shipped_task_ends_as_readable_epilogues(run, name, kernels):
    result = run(name)
    assert result.winner.report.launches == kernels and len(result.attempts) <= 10
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=E,F,W", "--line-length=120", "--no-cache"]
    checked = subprocess.run([*ruff, result.folder], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


# For each operation: its inputs' shapes, its line of the reference, and its lines of the chain. `#` is its number,
# `$` the value before it and `n` the width there.
OPERATIONS = {
    "gemm": ({"w#": "8, n"}, "F.linear($, w#)", "$ @ w#.T"),
    "glu": (
        {"w#": "16, n"},
        "(z := F.linear($, w#))[:, ::2].sigmoid() * z[:, 1::2]",
        "z# = $ @ w#.T; coda.sigmoid(even(z#)) * odd(z#)",
    ),
    "bias": ({"b#": "n"}, "$ + b#", "$ + b#"),
    "gain": ({"g#": "n"}, "$ * g#", "$ * g#"),
    "row": ({"r#": "rows"}, "$ * r#[:, None].abs()", "$ * coda.abs(r#)"),
    "half": ({}, "$ / 2", "$ * HALF"),
    "residual": ({"t#": "rows, n"}, "$ + t#", "$ + t#"),
    "relu": ({}, "F.relu($)", "coda.relu($)"),
    "gelu": ({}, "F.gelu($, approximate='tanh')", "coda.gelu($, approximate='tanh')"),
    "norm": ({}, "F.rms_norm($, [8], eps=0.5)", "s# = row_sum($ * $); q# = torch.rsqrt(s# / 8 + HALF); $ * q#"),
    "log_softmax": ({}, "$.log_softmax(1)", "s# = row_logsumexp($); $ - s#"),
    "biased_glu": (
        {"w#": "16, n", "b#": "16"},
        "(z := F.linear($, w#, b#))[:, ::2].sigmoid() * z[:, 1::2]",
        "p# = $ @ w#.T; z# = p# + b#; o# = coda.sigmoid(even(z#)); o# * odd(z#)",
    ),
}


def task_of(operations, also_returned=()):
    inputs, reference, lines = {"v0": "rows, 8"}, [], []
    for i, name in enumerate(operations, start=1):
        shapes, meaning, steps = OPERATIONS[name]
        meaning, steps = (x.replace("#", str(i)).replace("$", f"v{i - 1}") for x in (meaning, steps))
        inputs |= {key.replace("#", str(i)): shape.replace("n", "8") for key, shape in shapes.items()}
        *before, last = steps.split("; ")
        reference.append(f"    v{i} = {meaning}")
        lines += [*before, f"v{i} = {last}"]
    results = ", ".join(f"v{i}" for i in (*also_returned, len(operations)))
    made = ", ".join(f"torch.randn({shape})" for shape in inputs.values())
    return "\n".join(
        [
            "import torch\nimport torch.nn.functional as F\nHALF = 0.5",
            f"def make_inputs(rows):\n    return [{made}]",
            f"def reference({', '.join(inputs)}):",
            *reference,
            f"    return {results}",
            "CHAIN = '''",
            *lines,
            f"return {results}'''",
        ]
    )


@pytest.mark.parametrize(("activation", "passes"), [("relu", True), ("gelu", False)])
def test_a_positive_scale_passes_relu_but_not_gelu(run, activation, passes):
    result = run(task_of(["row", "gemm", activation, "gemm"]))
    assert carries(result)["carry `v0 * coda.abs(r1)` past `v1 @ w2.T`"]
    assert carries(result)["carry `v0 * coda.abs(r1)` past `v3 @ w4.T`"] is passes
    assert result.winner.report.launches == 2


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 100))])
def test_on_random_chains_it_finds_the_best_of_all_plans(run, seed, tmp_path):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    operations = rng.choices(list(OPERATIONS), k=rng.randint(2, 3))
    operations.insert(rng.randint(1, len(operations)), "gemm")
    result = run(task_of(operations, rng.sample(range(1, len(operations)), rng.randint(0, 1))))
    for attempt in result.attempts:  # only a carry can be wrong, and it runs unless a vector no longer fits
        assert attempt.report.accepted or "carry" in attempt.proposal.note, attempt.report
        assert attempt.report.reason != "crashed" or "must be [" in attempt.report.message, attempt.report

    task = find(tmp_path / "task.py")
    declared = task_chain.read(vars(load(task.source, "random_task")))
    every = list(fusion_plans.moves_of(declared, on_gpu=False))
    subsets = (subset for size in range(len(every) + 1) for subset in itertools.combinations(every, size))
    least = math.inf
    for source in {rule_proposer.source_of(declared, frozenset(subset)) for subset in subsets} - {""}:
        (tmp_path / "plan.py").write_text(source, encoding="utf-8")
        if (report := quick_judge.judge(task, tmp_path / "plan.py")).accepted:
            least = min(least, report.bytes)
    assert result.winner.report.bytes == least, operations


def test_moves_that_fail_together_are_added_one_at_a_time(run):
    def judge(task, paths, **_):
        for path in paths:
            report = quick_judge.judge(task, path)
            clash = "return x, x * x, x * gamma" in path.read_text()
            yield dataclasses.replace(report, accepted=False, reason="imprecise") if clash else report

    result = run(NORM, judge)
    assert not next(one for one in result.attempts if "combine" in one.proposal.note).report.accepted
    assert result.winner.report.launches == 3


def timed(speedups):
    """A judge with a card, on which time follows bytes, but for the tilings in `speedups`."""

    def judge(task, paths, **_):
        for path in paths:
            report = quick_judge.judge(task, path)
            factor = math.prod(x for text, x in speedups.items() if text in path.read_text())
            ms = {"candidate": report.bytes * factor, "floor": 1e5} if report.accepted else {}
            yield dataclasses.replace(report, card="a card", ms=ms)

    return judge


def test_on_a_gpu_each_gemm_gets_its_own_best_tiling(run):
    first, second = "gamma=gamma, config=coda.Config(tile_n=256)", 'rstd=rstd, config=coda.Config(mainloop="portable")'
    result = run(
        NORM, timed({"config=": 1.01, first: 0.8, second: 0.9, "rstd=rstd, config=coda.Config(tile_n=2": 0.95})
    )
    assert first in result.winner.proposal.source and second in result.winner.proposal.source
    assert len(result.attempts) == 7 + 2 * len(fusion_plans.TILINGS) + 1 and result.attempts[-1].round == 3


def test_a_slower_tiling_is_left_out(run):
    result = run(NORM, timed({"config=": 1.1}))
    assert "config" not in result.winner.proposal.source and result.attempts[-1].round == 2


def fused(name, tiling):
    task = load(find(name).source, "shipped_task")
    declared = task_chain.read(vars(task))
    wanted = [
        move
        for move in fusion_plans.moves_of(declared, on_gpu=True)
        if move.kind == "fuse" or move.step == "normed" or move.how == tiling
    ]
    return task, load(
        rule_proposer.source_of(declared, rule_proposer._adding(declared, frozenset(), wanted)), "fused"
    ).candidate


@pytest.mark.parametrize("tiling", fusion_plans.TILINGS)
def test_a_winner_with_any_tiling_runs_here(tiling, device):
    task, candidate = fused("sub-norm", tiling)
    inputs = [x.to(device) for x in task.make_inputs(20)]
    want = task.reference(*(x.double() for x in inputs))
    assert (candidate(*inputs) - want).norm() < 0.01 * want.norm()


@pytest.mark.slow
@pytest.mark.parametrize("card", ["sm_89", "sm_90"])
@pytest.mark.parametrize("tiling", fusion_plans.TILINGS)
@pytest.mark.parametrize("name", shipped())
def test_a_winner_with_any_tiling_compiles_for_other_cards(name, tiling, card):
    task, candidate = fused(name, tiling)
    with compile_only(CARDS[card]), watch() as launches:
        candidate(*task.make_inputs(256))
    assert launches and all(one.compiled.metadata.shared <= CARDS[card].shared_bytes for one in launches)


def test_a_chain_that_is_not_the_reference_is_called_so(run):
    result = run(NORM.replace("branch + residual", "branch - residual"))
    assert result.winner is None and "The CHAIN does not compute `reference`" in result.ending


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("CHAIN =", "NOTES =", "declares no CHAIN.*--endpoint"),
        ("CHAIN =", "CHAIN = []\nNOTES =", "must be a string"),
        ("def reference", "def other", "must define"),
        ("import torch\n", "import nothing_like_this\n", "not a working task. ModuleNotFoundError"),
        ("branch + residual", "branch +", "cannot be read at `x = branch \\+`"),
        ("branch + residual", "branch + residue", "`residue` is not an input"),
        ("x = branch + residual", "branch += residual", "the form `name = expression`"),
        ("branch + residual", "F.relu(branch)", "Use a tile function"),
        ("normed = x", "x = x", "`x` is taken"),
        ("h = normed * gamma\ny = h", "out = normed * gamma\ny = out", "`out` is taken"),
        ("a @ w_out.T", "a @ w_out.T + residual", "a GEMM takes a line of its own"),
        ("a @ w_out.T", "a @ residual.T", "`residual` must be an input matrix"),
        ("row_sum(x * x)", "row_sum(x * x) / 2", "a reduction takes"),
        ("x * rstd", "x * rstd / len(gamma)", "cannot ask for a size"),
        ("x * rstd", "even(x * rstd)", "`even` and `odd` take the name"),
        ("x * rstd", "even(x) * x * rstd", "cannot be written as an epilogue"),
        ("return x, y\n", "", "such as `return y`"),
        ("return x, y\n", "return x, y + 1\n", "returns `y \\+ 1`"),
        ("return x, y\n", "return x\n", "never uses `y`"),
        ("return x, y\n", "z = x\n" * 50, "the limit is 40"),
    ],
)
def test_a_mistake_in_a_chain_is_explained_before_anything_is_written(run, tmp_path, old, new, message):
    assert old in NORM
    with pytest.raises(SearchError, match=message):
        run(NORM.replace(old, new))
    assert [path.name for path in tmp_path.iterdir()] == ["task.py"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_task_saved_on_windows_gives_the_same_winner(run, tmp_path, encoding):
    path = tmp_path / "my task.py"
    path.write_text(NORM, encoding=encoding, newline="\r\n")
    assert run(str(path)).winner.proposal == run(NORM).winner.proposal
