"""Which kernels a block launches under a choice of fusions, and the bytes that each must move.

The counts are derived from shapes. They give the unfused block its best case: one kernel an operation, and each
tensor read once. Eager PyTorch launches more.
"""

from collections.abc import Collection
from dataclasses import dataclass

from coda_mini.course.machine import FFN, TOKENS, D

FUSIONS = {"residual": "residual", "norm": "RMSNorm", "swiglu": "SwiGLU", "rope": "RoPE", "loss": "loss"}

_VOCABULARY = 128_256
_HEAD = 64
_QUERIES_PER_KEY = 4
_TILE_N = 128
_BF16, _FP32, _INT64 = 2, 4, 8
_KEPT = {"x", "v", "out"}  # later parts of the model read these


@dataclass(frozen=True)
class Step:
    """One operation, and the names of the tensors that it takes and makes."""

    text: str
    fusion: str | None  # None for a GEMM
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    joins: bool = False  # runs in the kernel of the step before it
    tiny: bool = False  # only merges per-tile partials


@dataclass(frozen=True)
class Kernel:
    """The steps of one launch, and what passes between it and memory."""

    steps: tuple[Step, ...]
    bytes: int

    @property
    def tiny(self) -> bool:
        return self.steps[0].tiny


def kernels(fused: Collection[str], tokens: int = TOKENS, d: int = D, ffn: int = FFN) -> list[list[Kernel]]:
    """Return the kernels of the block's first half, of its second half, and of the head that follows the last block."""
    if isinstance(fused, str) or not set(fused) <= set(FUSIONS):
        raise ValueError(f"Got the fusions {fused!r}, but need a list drawn from {list(FUSIONS)}.")
    keys = d // _QUERIES_PER_KEY

    def wide(columns: int, size: int = _BF16) -> int:
        return tokens * columns * size

    def sizes(first: tuple[int, int], second: tuple[int, int]) -> dict[str, int]:
        weights = {"w0": first[0] * first[1] * _BF16, "w1": second[0] * second[1] * _BF16, "gamma": d * _BF16}
        statistics = {"sumsq": wide(-(-d // _TILE_N), _FP32), "rstd": wide(1, _FP32)}
        return weights | statistics | dict.fromkeys(("y", "residual", "x", "h"), wide(d)) | {"a": wide(first[1])}

    swiglu = [Step("SwiGLU", "swiglu", ("z",), ("out",), "swiglu" in fused)]
    rope = [Step("RoPE", "rope", ("z", "table"), ("out",), "rope" in fused)]
    loss = [Step("loss", "loss", ("z", "targets"), ("out",))]
    if "loss" in fused:
        loss = [
            Step("loss", "loss", ("z", "targets"), ("lse",), joins=True),
            Step("", "loss", ("lse",), ("out",), tiny=True),
        ]

    first = _to_norm("output", fused) + _from_norm("gate, up", ("z",), fused) + swiglu
    second = _to_norm("down", fused) + _from_norm("Q, K, V", ("z", "v"), fused) + rope  # RoPE leaves V alone
    head = _from_norm("LM head", ("z",), fused) + loss
    first_sizes = sizes((d, d), (2 * ffn, d)) | {"z": wide(2 * ffn), "out": wide(ffn)}
    second_sizes = sizes((d, ffn), (d + 2 * keys, d)) | dict.fromkeys(("z", "out"), wide(d + keys))
    second_sizes |= {"v": wide(keys), "table": wide(_HEAD, _FP32)}
    head_sizes = sizes((d, d), (_VOCABULARY, d)) | {"z": wide(_VOCABULARY), "out": wide(1, _FP32)}
    head_sizes |= {"targets": wide(1, _INT64), "lse": wide(-(-_VOCABULARY // _TILE_N), _FP32)}
    return [_launch(first, first_sizes), _launch(second, second_sizes), _launch(head, head_sizes)]


def _to_norm(gemm: str, fused: Collection[str]) -> list[Step]:
    steps = [
        Step(f"{gemm}\nGEMM", None, ("a", "w0"), ("y",)),
        Step("add\nresidual", "residual", ("y", "residual"), ("x",), "residual" in fused),
    ]
    if "norm" not in fused:
        return [*steps, Step("RMSNorm", "norm", ("x", "gamma"), ("h",))]
    return [
        *steps,
        Step("x ⊙ γ\nΣ x²", "norm", ("x", "gamma"), ("h", "sumsq"), joins=True),
        Step("r", "norm", ("sumsq",), ("rstd",), tiny=True),
    ]


def _from_norm(gemm: str, products: tuple[str, ...], fused: Collection[str]) -> list[Step]:
    scale = [Step("× r", "norm", ("rstd",), products, joins=True)] if "norm" in fused else []
    return [Step(f"{gemm}\nGEMM", None, ("h", "w1"), products), *scale]


def _launch(steps: list[Step], sizes: dict[str, int]) -> list[Kernel]:
    groups: list[list[Step]] = []
    for step in steps:
        if step.joins:
            groups[-1].append(step)
        else:
            groups.append([step])

    launched = []
    for group in groups:
        made = {name for step in group for name in step.writes}
        taken = {name for step in group for name in step.reads}
        wanted = _KEPT.union(*(step.reads for step in steps if step not in group))
        # What a kernel makes and uses up by itself stays in registers. That is all that fusion is.
        launched.append(Kernel(tuple(group), sum(sizes[name] for name in (taken - made) | (made & wanted))))
    return launched
