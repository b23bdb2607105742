import pytest
import torch

import coda_mini as coda
from coda_mini import epilogues
from coda_mini.measure import tuning
from coda_mini.runtime.api import identity
from tests.numerics import assert_close, randn

SMALL, HALF = coda.Config("portable", 32, 32, 32), coda.Config("portable", 64, 64, 32)


def test_a_configuration_that_writes_half_the_output_or_cannot_run_is_never_chosen(monkeypatch):
    def faulty(a, w, epilogue, out, config):
        rows = len(a) // 2 if config == HALF else len(a)
        coda.gemm(a[:rows], w, epilogue, out=out[0][:rows], config=config)
        return out

    monkeypatch.setattr(tuning, "gemm", faulty)
    monkeypatch.setattr(tuning, "CANDIDATES", [SMALL, HALF, coda.Config("hopper")])
    assert tuning.verified(randn(64, 32), randn(32, 32), identity, {}) == [SMALL]


@pytest.mark.parametrize(
    "content", ["{", "[]", '{"format": 2, "config": {}}', '{"format": 1, "config": {"tile_m": 33}}']
)
def test_a_damaged_or_later_file_gives_no_configuration(tmp_path, content):
    (tmp_path / "tuned.json").write_text(content)
    assert tuning._remembered(tmp_path / "tuned.json", randn(64, 32), randn(32, 32)) is None


def test_tuning_needs_a_gpu():
    with pytest.raises(ValueError, match="on a GPU"):
        coda.tune(randn(4, 4), randn(4, 4))


@pytest.mark.gpu
def test_the_answer_works_and_is_remembered_unless_the_file_is_damaged(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning.platformdirs, "user_cache_path", lambda name: tmp_path)
    a, w = randn(2, 256, 256, device="cuda", dtype=torch.bfloat16)
    config = coda.tune(a, w, epilogues.swiglu)
    assert_close(coda.gemm(a, w, epilogues.swiglu, config=config), epilogues.swiglu.reference(a, w), 4e-3)
    monkeypatch.setattr(tuning, "CANDIDATES", [SMALL])
    assert coda.tune(a, w, epilogues.swiglu) == config
    next((tmp_path / "tuned").glob("*.json")).write_text("{")
    assert coda.tune(a, w, epilogues.swiglu) == SMALL
