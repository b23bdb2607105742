"""The LM head and its cross-entropy, forward and backward."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.functional import linear_cross_entropy
from coda_mini.measure.benchmark import Contest
from coda_mini.measure.suites._peers import TOKENS, bare_gemms, has_liger, passes, randn


def loss(device: str, *, d: int, words: int, tokens: int = TOKENS) -> Contest:
    x, w = randn(tokens, d, device=device), randn(words, d, device=device, scale=d**-0.5)
    target = torch.randint(words, (tokens,), device=device)

    def eager(x: Tensor, w: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy((x @ w.T).float(), target)

    functions: dict[str, Callable[..., Tensor]] = {"eager": eager, "compile": torch.compile(eager, dynamic=False)}
    if has_liger(device):
        from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

        functions["liger"] = liger_fused_linear_cross_entropy
    functions["coda"] = linear_cross_entropy

    floor = bare_gemms(tokens, [(words, d)], True, device)
    contestants = {name: passes(partial(f, target=target), [x, w], None, True) for name, f in functions.items()}
    return Contest(contestants, floor=floor, size=f"{tokens:,} tokens, bfloat16, d {d}, {words:,} words")


CASES: dict[str, Callable[..., Contest]] = {"d2048-loss": partial(loss, d=2048, words=128_256)}
