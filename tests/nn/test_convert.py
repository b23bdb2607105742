"""Checkpoints as transformers really saves, loads and changes them."""

import json

import pytest
import torch
import transformers

import coda_mini as coda
from tests.nn.models import small
from tests.numerics import assert_close

IDS = torch.arange(22).view(2, 11)


def test_a_checkpoint_with_no_lm_head_is_refused_and_not_given_a_random_one(tmp_path):
    transformers.LlamaForSequenceClassification(small().config).save_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match=r"no `lm_head\.weight`"):
        coda.from_hf(tmp_path)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_tied_model_is_saved_and_loaded_again(family, tmp_path):
    hf = small(family, tie_word_embeddings=True).bfloat16()
    coda.from_hf(hf).to_hf().save_pretrained(tmp_path)
    model = coda.from_hf(tmp_path)
    assert model.arch.tied
    torch.testing.assert_close(model.to_hf().state_dict(), hf.state_dict(), rtol=0, atol=0)


def test_a_configuration_that_transformers_4_wrote(tmp_path):
    hf = small(rope_parameters={"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}).eval()
    hf.save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    del settings["rope_parameters"]
    settings |= {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 2.0}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert_close(coda.from_hf(tmp_path)(IDS).logits, hf(IDS).logits, 1e-4)


def test_transformers_4_is_told_to_upgrade(monkeypatch):
    hf = small()
    monkeypatch.setattr("transformers.__version__", "4.57.1")
    with pytest.raises(ImportError, match=r"5 or later, not 4\.57\.1"):
        coda.from_hf(hf)


def test_rope_settings_changed_after_loading_are_refused():
    hf = small()
    hf.config.rope_parameters["rope_theta"] = 500.0  # transformers goes on with the old frequencies
    with pytest.raises(NotImplementedError, match="rope_parameters"):
        coda.from_hf(hf)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounded_frequencies_are_not_taken_for_changed_ones(dtype):
    hf = small(head_dim=128, rope_parameters={"rope_type": "default", "rope_theta": 1e8})
    exact = hf.model.rotary_emb.inv_freq.clone()
    assert torch.equal(coda.from_hf(hf.to(dtype)).frequency_bits.view(torch.float32), exact)


def test_offloaded_weights_are_refused():
    hf = small()
    hf.model.layers[1].to("meta")  # what a device_map leaves of a layer that it put on the disk
    with pytest.raises(NotImplementedError, match="cpu and meta"):
        coda.from_hf(hf)
