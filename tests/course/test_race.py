import json
import tempfile

import pytest
import torch
import torch.nn.functional as F

import coda_mini as coda
from coda_mini.measure import records
from coda_mini.measure.compare import Disagreement
from coda_mini.measure.gemm_baseline import floor_of
from tests.measure.simulated_gpu import SimulatedGpu, made_up_record


@pytest.fixture(autouse=True)
def own_record(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PACKAGED", tmp_path / "recorded.json")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv(records.RECORD_VARIABLE, raising=False)
    records.merge([made_up_record()], records.PACKAGED)


def unfused(x, w):
    return x @ w.T + w[:, 0]


def fused(x, w):
    return F.linear(x, w, w[:, 0])


BOTH = {"unfused": unfused, "fused": fused}


@pytest.fixture
def args():
    return torch.randn(10, 8), torch.randn(20, 8)


def line_of(name, result):
    return next(line for line in str(result).splitlines() if line.startswith(name + " "))


def test_on_a_cpu_it_counts_now_and_labels_the_record(args):
    result = coda.race(BOTH | {"mine": fused}, *args, name="test-race", compiled="unfused", saving=("unfused", "fused"))
    assert result.ms == {}
    assert result.counts["unfused"].bytes - result.counts["fused"].bytes == 2 * 10 * 20 * 4
    text = str(result)
    for part in (
        "Recorded earlier, not timed here: 16,384 tokens",
        "Test Card, torch 2.11.0, Triton 3.6.0, 2000-01-01",
    ):
        assert part in text
    assert "the course's code" in text and "10×8, 20×8, float32" in text
    assert "predicted 1.2 GB ÷ 1 TB/s = 1.20 ms; recorded 1.00 ms" in text
    assert line_of("fused", result).split()[:2] == ["fused", "2.20"]
    assert line_of("mine", result).split()[:2] == ["mine", "–"]


@pytest.mark.parametrize(("name", "remark"), [(None, "Timing needs"), ("other", "No timings are recorded")])
def test_with_no_record_there_is_no_time(args, name, remark):
    result = coda.race(BOTH, *args, name=name, saving=("unfused", "fused"))
    assert result.record is None and remark in str(result) and " ms" not in str(result)
    assert "1.6 kB" in result.prediction[0]


@pytest.mark.parametrize("name", [None, "test-race"])
def test_it_draws_itself_whatever_the_names(args, name):
    data, _ = coda.race({r"$\bad{$ <b>": fused, "x" * 200: unfused}, *args, name=name)._repr_mimebundle_()
    assert data["image/png"].startswith("iVBOR") and r"$\bad{$ <b>" in data["text/plain"]


def test_compiled_contestants_are_not_compiled_on_a_cpu(args):
    def backend(graph, inputs):
        raise AssertionError("compiled")

    hidden = torch.compile(unfused, backend=backend)
    contestants = {"bare": torch.compile(lambda x, w: 1 / 0), "wrapped": lambda x, w: hidden(x, w), "fused": fused}
    result = coda.race(contestants, *args)
    assert list(result.counts) == ["fused"] and "Not run on a CPU: bare, wrapped." in str(result)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (lambda x, w: x @ w.T, Disagreement, "'mine' does not agree with 'fused': the relative error is"),
        (lambda x, w: fused(x, w) * torch.nan, Disagreement, "'mine' returned NaN"),
        (lambda x, w: fused(x, w).T, Disagreement, r"shapes \[\[20, 10\]\]"),
        (lambda x, w: fused(x.mul_(2) / 2, w), Disagreement, "changed one of its arguments"),
        (lambda x, w: None, TypeError, "'mine' returned None"),
        (lambda x, w: "text", TypeError, "must be a tensor"),
        (lambda x: x, TypeError, "contestant 'mine'"),
        (torch.ones(3), TypeError, "Write .* not"),
    ],
)
def test_a_wrong_contestant_is_named_and_the_arguments_survive(args, wrong, error, message):
    before = args[0].clone()
    with pytest.raises(error, match=message):
        coda.race({"fused": fused, "mine": wrong}, *args)
    assert torch.equal(args[0], before)


def test_a_few_unwritten_elements_are_not_hidden_by_many_right_ones():
    def holed(x):
        y = 2 * x
        y[-1, -64:] = 0
        return x, y

    with pytest.raises(Disagreement, match=r"'holed' does not agree .* the worst one in output 1"):
        coda.race({"right": lambda x: (x, 2 * x), "holed": holed}, torch.randn(600, 600).bfloat16())


def test_a_shared_output_buffer_does_not_hide_a_wrong_answer(args):
    out = torch.empty(10, 8)
    with pytest.raises(Disagreement):
        coda.race({"sin": lambda x: torch.sin(x, out=out), "cos": lambda x: torch.cos(x, out=out)}, args[0])


@pytest.mark.parametrize(
    "options", [{"compiled": "eager"}, {"saving": ("unfused", "fuzed")}, {"saving": "fused"}, {"gemm_only": {"x": abs}}]
)
def test_options_must_name_contestants(args, options):
    with pytest.raises(ValueError, match="unfused"):
        coda.race(BOTH, *args, **options)


def test_the_floor_is_the_products_forward_and_backward(args):
    x, w = (t.requires_grad_() for t in args)
    floor = floor_of(lambda: torch.autograd.grad(F.silu(F.linear(x, w, w[:, 0])).sum(), (x, w)))
    with coda.traffic() as t:
        floor()
    assert sorted((row.name, row.bytes_written // 4) for row in t.rows) == [("mm", 80), ("mm", 160), ("mm", 200)]
    assert floor_of(x.sin) is None


def test_a_timed_race_shows_its_own_times_and_records_them_if_named(args, monkeypatch, tmp_path):
    gpu, path = SimulatedGpu(monkeypatch), tmp_path / "new.json"
    monkeypatch.setenv(records.RECORD_VARIABLE, str(path))
    contestants = {"unfused": gpu.costing("unfused", 8, unfused), "fused": gpu.costing("fused", 6, fused)}
    options = {"floor": gpu.costing("floor", 4), "gemm_only": {"fused": gpu.costing("bare", 5)}}
    coda.race(contestants, *args, **options)
    assert not path.exists()

    result = coda.race(contestants, *args, name="test-race", saving=("unfused", "fused"), **options)
    assert result.ms == {"unfused": 8, "fused": 6, "floor": 4}
    assert [result.record.gemm_part(name) for name in contestants] == [4, 5]
    assert "Timed now" in str(result) and "predicted 1.6 kB ÷ 1 GB/s = 0.0016 ms; measured 2.00 ms" in str(result)
    assert "image/png" in result._repr_mimebundle_()[0]
    assert records.load(path) == [result.record]
    assert json.loads(path.read_text())["records"][0]["suite"] == "lessons"


@pytest.mark.gpu
def test_a_live_race_on_a_gpu():
    x, w = (torch.randn(1024, 512, device="cuda", dtype=torch.float16) for _ in range(2))
    result = coda.race(BOTH, x, w, name="test-race", compiled="unfused", saving=("unfused", "fused"))
    assert list(result.ms) == ["unfused", "torch.compile", "fused", "floor"]
    assert result.record.graphs, result.record.notes
    assert result.record.gpu == torch.cuda.get_device_name() and list(result.counts) == list(BOTH)
    assert "image/png" in result._repr_mimebundle_()[0]
