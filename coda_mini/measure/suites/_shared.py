"""What the suites share."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from coda_mini.nn.model import Architecture

TOKENS = 16_384
SEQUENCE = 2048
SIZES = {
    "d768": Architecture(0, d=768, ffn=3072, layers=1, heads=12, kv_heads=4, head_size=64),
    "d2048": Architecture(0, d=2048, ffn=8192, layers=1, heads=32, kv_heads=8, head_size=64),
    "d4096": Architecture(0, d=4096, ffn=14336, layers=1, heads=32, kv_heads=8, head_size=128),
}


def randn(*shape: int, device: str, scale: float = 1.0) -> Tensor:
    return torch.randn(shape, device=device, dtype=torch.bfloat16) * scale


def has_liger(device: str) -> bool:
    return device != "cpu" and importlib.util.find_spec("liger_kernel") is not None


def bare_gemms(tokens: int, shapes: list[tuple[int, int]], backward: bool, device: str) -> Callable[[], None]:
    """The floor: cuBLAS on weights of these [N, K] shapes and, with `backward`, on both gradients of each."""
    operands = [(randn(tokens, K, device=device), randn(N, K, device=device, scale=K**-0.5)) for N, K in shapes]

    def run() -> None:
        for a, w in operands:
            z = a @ w.T
            if backward:
                _ = z @ w, z.T @ a

    return run


def cos_sin(arch: Architecture, positions: int, device: str) -> tuple[Tensor, Tensor]:
    frequencies = 10_000 ** -(torch.arange(0, arch.head_size, 2) / arch.head_size)
    angles = torch.outer(torch.arange(positions), frequencies).to(device)
    return angles.cos().bfloat16(), angles.sin().bfloat16()


def rope_on_halves(y: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE as transformers lays it out, on y of [batch, positions, heads · head size]."""
    first, second = y.unflatten(-1, (-1, 2 * cos.shape[1])).chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).flatten(2)


def passes(forward: Callable[..., Any], leaves: Sequence[Tensor], gradients: Any, backward: bool) -> Callable[[], Any]:
    """`forward(*leaves)` as for inference or, with `backward`, followed by the gradient of each leaf."""

    def run() -> Any:
        # New leaves each call: autograd ties a leaf to the stream that first used it, and a CUDA graph has its own.
        fresh = [x.detach().requires_grad_(backward) for x in leaves]
        with torch.set_grad_enabled(backward):
            results = forward(*fresh)
        return torch.autograd.grad(results, fresh, gradients) if backward else results

    return run
