"""The LM head and its cross-entropy, forward and backward."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.functional import linear_cross_entropy
from coda_mini.measure.benchmark import Benchmark
from coda_mini.measure.suites._shared import TOKENS, bare_gemms, has_liger, passes, randn


def loss(device: str, *, d: int, vocab_size: int, tokens: int = TOKENS) -> Benchmark:
    x, w = randn(tokens, d, device=device), randn(vocab_size, d, device=device, scale=d**-0.5)
    target = torch.randint(vocab_size, (tokens,), device=device)

    def eager(x: Tensor, w: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy((x @ w.T).float(), target)

    functions: dict[str, Callable[..., Tensor]] = {"eager": eager, "compile": torch.compile(eager, dynamic=False)}
    if has_liger(device):
        from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

        functions["liger"] = liger_fused_linear_cross_entropy
    functions["coda"] = linear_cross_entropy

    floor = bare_gemms(tokens, [(vocab_size, d)], True, device)
    contestants = {name: passes(partial(f, target=target), [x, w], None, True) for name, f in functions.items()}
    return Benchmark(contestants, floor=floor, size=f"{tokens:,} tokens, bfloat16, d {d}, {vocab_size:,} words")


CASES: dict[str, Callable[..., Benchmark]] = {"d2048-loss": partial(loss, d=2048, vocab_size=128_256)}
