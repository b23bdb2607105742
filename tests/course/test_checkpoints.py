import pytest
import torch

import coda_mini as coda
from coda_mini.course import checkpoints

transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

CPU = torch.device("cpu")


@pytest.fixture
def offline(monkeypatch):
    class Session:
        def head(self, url, timeout):
            raise ConnectionError("no network")

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(hub, "get_session", Session)
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: pytest.fail("would retry for minutes"))


@pytest.fixture
def cached(monkeypatch, tmp_path):
    """A model of three layers and 40 words, w0 to w39, as if it had been downloaded before."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(40)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    config = transformers.AutoConfig.for_model(**checkpoints.SMOLLM2.stand_in, vocab_size=40)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda _, file: str(tmp_path / file))
    monkeypatch.setattr(hub, "get_session", lambda: pytest.fail("a cached model needs no network"))
    return model


@pytest.mark.parametrize("checkpoint", [checkpoints.SMOLLM2, checkpoints.DISTILGPT2], ids=["llama", "gpt2"])
def test_offline_gives_a_random_model_that_converts_and_says_so(offline, checkpoint):
    state = torch.get_rng_state()
    sample = checkpoints.load(checkpoint, "Né?", CPU, layers=2, words=4096)
    assert torch.equal(state, torch.get_rng_state())
    assert "could not be downloaded" in repr(sample)
    assert all(p.std() > 0.1 for p in sample.model.parameters() if p.ndim == 1), "all ones would hide a mix-up"
    want, got = sample.model(sample.ids).logits, coda.from_hf(sample.model)(sample.ids).logits
    assert (got - want).norm() < 1e-4 * want.norm()


def test_a_cut_model_keeps_its_first_layers_and_the_words_of_its_prompt(cached):
    sample = checkpoints.load(checkpoints.SMOLLM2, "w3 w20", CPU, layers=2, words=16)
    assert sample.ids.tolist() == [[3, 20]]
    assert torch.equal(sample.model.lm_head.weight, cached.lm_head.weight[:21])
    (_, last) = sample.model.model.layers
    assert torch.equal(last.mlp.up_proj.weight, cached.model.layers[1].mlp.up_proj.weight)


def test_loading_shows_no_bar_and_leaves_the_users_own_on(cached, capsys):
    capsys.readouterr()
    checkpoints.load(checkpoints.SMOLLM2, "w3", CPU)
    assert capsys.readouterr().err == "" and transformers.logging.is_progress_bar_enabled()


def test_a_cut_larger_than_the_model_keeps_all_of_it(cached):
    sample = checkpoints.load(checkpoints.SMOLLM2, "w3", CPU, layers=30, words=4096)
    assert "3 layers, d 192, a vocabulary of 40" in repr(sample)


def test_guesses_are_for_the_last_token(cached):
    logits = torch.tensor([[[9.0, 1.0, 1.0], [1.0, 6.0, 3.0]]]).log()
    assert checkpoints.load(checkpoints.SMOLLM2, "w3", CPU).guesses(logits, 2) == "'w1' 60.0%, 'w2' 30.0%"


@pytest.mark.parametrize(("prompt", "layers", "message"), [("", None, "prompt is empty"), ("w3", 0, "at least 1")])
def test_bad_input_is_refused(offline, prompt, layers, message):
    with pytest.raises(ValueError, match=message):
        checkpoints.load(checkpoints.SMOLLM2, prompt, CPU, layers=layers)
