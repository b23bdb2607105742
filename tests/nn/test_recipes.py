"""The manual's two recipes for fine-tuning, and `Trainer` against transformers' own model."""

import copy

import pytest
import torch
import transformers

import coda_mini as coda
from coda_mini import functional
from tests.manual.pages import blocks
from tests.nn.models import small
from tests.numerics import assert_close

pytest.importorskip("accelerate")
IDS = torch.randint(100, (4, 6), generator=torch.Generator().manual_seed(0))


def run_recipe(heading, **names):
    names |= {"transformers": transformers, "F": functional, "ids": IDS[:2]}
    [recipe] = blocks("usage.md", "python", under=heading)
    exec(recipe, names)
    return names


def test_the_trainer_recipe_ends_in_a_checkpoint_that_transformers_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hf = small(tie_word_embeddings=True)
    names = run_recipe("Fine-tuning with `Trainer`", model=coda.from_hf(hf))
    tuned = names["tuned"]
    assert_close(tuned(IDS).logits, names["model"].cpu()(IDS).logits, 1e-4)
    assert tuned(IDS[:2], labels=IDS[:2]).loss < hf(IDS[:2], labels=IDS[:2]).loss


def test_trainers_neftune_takes_effect_and_its_checkpointing_is_refused_by_name(tmp_path):
    def loss(model, **options):
        settings = transformers.TrainingArguments(tmp_path, max_steps=1, save_strategy="no", use_cpu=True, **options)
        samples = [{"input_ids": ids, "labels": ids} for ids in IDS]
        return transformers.Trainer(model, settings, train_dataset=samples).train().training_loss

    hf = small()
    plain, noisy = loss(coda.from_hf(hf)), loss(coda.from_hf(hf), neftune_noise_alpha=50)
    assert noisy == pytest.approx(loss(hf, neftune_noise_alpha=50), rel=1e-5) and noisy != pytest.approx(
        plain, rel=1e-4
    )
    with pytest.raises(NotImplementedError, match="checkpoint_wrapper"):
        loss(coda.from_hf(hf), gradient_checkpointing=True)


def test_the_lora_recipe_gives_the_models_own_gradients():
    pytest.importorskip("peft")
    names = run_recipe("The fused loss under any model, with LoRA")
    trained = [p for name, p in names["lora"].named_parameters() if "lora_B" in name]  # A's are 0 at first
    loss = names["lora"](IDS[:2], labels=IDS[:2]).loss
    assert_close([names["loss"], *(p.grad for p in trained)], [loss, *torch.autograd.grad(loss, trained)], 1e-4)


def test_lora_is_refused_on_either_side_of_from_hf_and_taken_once_merged():
    peft = pytest.importorskip("peft")
    ours = peft.get_peft_model(coda.from_hf(small()), peft.LoraConfig(target_modules=["down"]))
    with pytest.raises(NotImplementedError, match="`down`"):
        ours(IDS)
    theirs = peft.get_peft_model(small(), peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    for adapted in (theirs, theirs.get_base_model()):
        with pytest.raises(NotImplementedError, match=r"PeftModel|q_proj"):
            coda.from_hf(adapted)
    want = theirs(IDS).logits
    assert_close(coda.from_hf(theirs.merge_and_unload())(IDS).logits, want, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_trainer_accumulates_evaluates_and_resumes_as_with_transformers(family, tmp_path):
    ignored = torch.arange(6) < torch.tensor([[0], [4], [1], [3]])  # so the micro-batches count unequally
    samples = [{"input_ids": a, "labels": b} for a, b in zip(IDS, IDS.masked_fill(ignored, -100), strict=True)]
    options = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "max_steps": 2, "save_steps": 1}
    options |= {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "use_cpu": True}

    def train(model, folder, resume=None):
        settings = transformers.TrainingArguments(tmp_path / folder, **options)
        trainer = transformers.Trainer(model, settings, train_dataset=samples, eval_dataset=samples)
        trainer.train(resume)
        return trainer.evaluate()["eval_loss"]

    hf = small(family)
    ours = coda.from_hf(hf)
    resumed = copy.deepcopy(ours)
    assert train(ours, "ours") == pytest.approx(train(hf, "theirs"), rel=1e-4)
    train(resumed, "resumed", str(tmp_path / "ours" / "checkpoint-1"))
    for model in (ours, resumed):
        torch.testing.assert_close(model.to_hf().state_dict(), hf.state_dict())
    assert coda.from_hf(hf).arch == ours.arch  # what Trainer leaves on a model is not taken for a change
