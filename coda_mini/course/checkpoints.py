"""The real models that lessons run, and a small random one in their place when there is no network."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from coda_mini.line_wrapping import COLUMNS

_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
_PATIENCE = 3  # seconds to wait for the hub's first answer


@dataclass(frozen=True)
class Checkpoint:
    name: str
    stand_in: Mapping[str, Any]  # the settings of a small model of the same design


SMOLLM2 = Checkpoint(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    {
        "model_type": "llama",
        "hidden_size": 192,
        "intermediate_size": 256,
        "num_hidden_layers": 3,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
    },
)
DISTILGPT2 = Checkpoint("distilbert/distilgpt2", {"model_type": "gpt2", "n_embd": 192, "n_layer": 3, "n_head": 3})


@dataclass(frozen=True, repr=False)
class Sample:
    """A transformers model in fp32, and a prompt for it. As a cell's last line it describes itself."""

    model: Any
    ids: Tensor  # [1, tokens]
    word: Callable[[int], str]
    origin: str

    def guesses(self, logits: Tensor, count: int = 3) -> str:
        """The likeliest tokens to follow the prompt, given the logits of its tokens."""
        best = logits.reshape(-1, logits.shape[-1])[-1].float().softmax(0).topk(count)
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return ", ".join(f"{self.word(index)!r} {chance:.1%}" for index, chance in pairs)

    def __repr__(self) -> str:
        config = self.model.config
        sizes = f"{config.num_hidden_layers} layers, d {config.hidden_size}, a vocabulary of {config.vocab_size:,}"
        return f"{self.origin}\n{sizes}; the prompt has {self.ids.shape[1]} tokens"


def load(
    checkpoint: Checkpoint, prompt: str, device: torch.device, *, layers: int | None = None, words: int | None = None
) -> Sample:
    """Load a model, keeping only its first `layers` and its first `words`, or as many more as the prompt needs."""
    try:
        import transformers
    except ModuleNotFoundError:
        raise ModuleNotFoundError("This lesson needs transformers: run `%pip install transformers`.") from None
    if not prompt:
        raise ValueError("The prompt is empty. Give the model at least one word to go on from.")
    if layers is not None and layers < 1:
        raise ValueError(f"`layers` must be at least 1, or None for all of them, not {layers}.")

    folder = _fetch(checkpoint.name)
    with _quiet(transformers):
        if folder is None:
            model, ids = _random_model(transformers, checkpoint), list(prompt.encode())
            word: Callable[[int], str] = chr
            origin = f"{checkpoint.name} could not be downloaded. This is a small random model of the same design."
        else:
            config = transformers.AutoConfig.from_pretrained(folder)
            config.num_hidden_layers = min(config.num_hidden_layers, layers or config.num_hidden_layers)
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, config=config, dtype=torch.float32)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            ids, word, origin = tokenizer.encode(prompt), tokenizer.decode, checkpoint.name
            if words is not None:
                model.resize_token_embeddings(min(max(words, max(ids) + 1), config.vocab_size))
    return Sample(model.to(device).eval().requires_grad_(False), torch.tensor([ids], device=device), word, origin)


def _fetch(name: str) -> str | None:
    """The model's folder, downloaded if need be, or None if the hub does not give it."""
    import huggingface_hub as hub
    from tqdm.std import tqdm

    cached = [hub.try_to_load_from_cache(name, file) for file in _FILES]
    if all(isinstance(path, str) for path in cached):
        return str(cached[0]).removesuffix(_FILES[0])
    try:
        # The hub's client retries for minutes, so one short request first finds out whether anyone is there.
        hub.get_session().head(hub.hf_hub_url(name, _FILES[0]), timeout=_PATIENCE)
        # In a notebook the hub's own bars are widgets, which a saved notebook cannot show. These are text.
        text_bar: Any = functools.partial(tqdm, leave=False, ncols=COLUMNS, file=sys.stdout)
        paths = [hub.hf_hub_download(name, file, tqdm_class=text_bar) for file in _FILES]
        print()  # ends the bars' line
        return paths[0].removesuffix(_FILES[0])
    except Exception:  # its errors differ from one version and HTTP library to the next, and the remedy is the same
        return None


def _random_model(transformers: Any, checkpoint: Checkpoint) -> Any:
    """Its tokens are bytes."""
    settings = {"vocab_size": 256, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.1}
    config = transformers.AutoConfig.for_model(**checkpoint.stand_in, **settings)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        for vector in (parameter for parameter in model.parameters() if parameter.ndim == 1):
            vector += 0.3 * torch.randn_like(vector)  # fresh norms are all ones, which would hide a mix-up
    return model


@contextlib.contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """transformers would list every weight of the layers that are left out, and show a widget as it loads the rest."""
    before, had_bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(before)
        if had_bars:
            transformers.logging.enable_progress_bar()
