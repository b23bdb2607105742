"""A whole training step of a Llama of a billion parameters: attention, the loss and AdamW included."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from coda_mini.measure.benchmark import Benchmark
from coda_mini.measure.suites._shared import SEQUENCE, SIZES, TOKENS, bare_gemms, has_liger
from coda_mini.nn.convert import from_hf
from coda_mini.nn.model import Architecture


def train(device: str, *, arch: Architecture, layers: int, vocab_size: int, tokens: int = TOKENS) -> Benchmark:
    import transformers

    sizes = {
        "hidden_size": arch.d,
        "intermediate_size": arch.ffn,
        "num_hidden_layers": layers,
        "vocab_size": vocab_size,
    }
    heads = {"num_attention_heads": arch.heads, "num_key_value_heads": arch.kv_heads}
    config = transformers.LlamaConfig(**sizes, **heads, tie_word_embeddings=True, use_cache=False)
    with torch.device(device):
        hf = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    ids = torch.randint(vocab_size, (max(1, tokens // SEQUENCE), min(tokens, SEQUENCE)), device=device)

    def stepper(model: Any, forward: Callable[..., Tensor]) -> Callable[[], Tensor]:
        # A learning rate of 0 does the same work, and keeps everyone's loss comparable.
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)

        def step() -> Tensor:
            loss = forward(model)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    def loss_of(model: Any) -> Tensor:
        return model(ids, labels=ids).loss

    contestants = {"compile": stepper(twin := copy.deepcopy(hf), _compiled_by_layer(twin, ids))}
    if has_liger(device):
        contestants["liger"] = _with_liger(twin := copy.deepcopy(hf), stepper(twin, loss_of))
    contestants["coda"] = stepper(from_hf(hf), loss_of)

    shapes = [(arch.d, arch.d), (2 * arch.ffn, arch.d), (arch.d, arch.ffn), (sum(arch.qkv_widths), arch.d)]
    block, head = bare_gemms(tokens, shapes, True, device), bare_gemms(tokens, [(vocab_size, arch.d)], True, device)
    label = f"{tokens:,} tokens, bfloat16, {sum(p.numel() for p in hf.parameters()) / 1e9:.2f} billion parameters"
    return Benchmark(
        contestants, floor=lambda: [f() for f in [block] * layers + [head]], size=label, whole_program=True
    )


def _compiled_by_layer(model: Any, ids: Tensor) -> Callable[[Any], Tensor]:
    """Compiled as one graph, transformers builds an explicit mask, and so loses its fastest attention kernel."""

    def head(x: Tensor) -> Tensor:
        return model.loss_function(model.lm_head(x), ids, model.config.vocab_size)

    if ids.is_cuda:
        head = torch.compile(head, dynamic=False)
        for module in (*model.model.layers, model.model.norm):
            module.compile(dynamic=False)
    return lambda model: head(model.model(ids).last_hidden_state)


def _with_liger(model: Any, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Liger patches the whole of transformers. Here its patches hold only during its own turn."""
    from liger_kernel.transformers import apply_liger_kernel_to_llama
    from transformers.models.llama import modeling_llama

    with mock.patch.dict(vars(modeling_llama)):
        apply_liger_kernel_to_llama(model=model)
        rope = modeling_llama.apply_rotary_pos_emb
    return mock.patch.object(modeling_llama, "apply_rotary_pos_emb", rope)(step)


CASES: dict[str, Callable[..., Benchmark]] = {
    "llama-1b": partial(train, arch=SIZES["d2048"], layers=16, vocab_size=128_256)
}
