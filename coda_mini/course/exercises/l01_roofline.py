"""Lesson 01: estimating time from FLOPs and bytes."""

import torch
from torch import Tensor

from coda_mini.course.checks import Formula, Value, exercise

LESSON = "01_where_the_time_goes"

_WEIGHTS, _RATE, _BANDWIDTH = 1.2e9, 300e12, 2e12


def _ms(bytes_per_weight: float) -> float:
    return _WEIGHTS * bytes_per_weight / _BANDWIDTH * 1e3


@exercise("adam-step-time", lesson=LESSON, points=2, form=Value(), tolerance=0.03)
def adam_ms() -> float:
    """Estimate an optimiser step"""
    return _ms(3 * 4 + 2 + 3 * 4)


@adam_ms.mistake("That is the time to read the four tensors. Three of them must be written back too.")
def only_the_reads() -> float:
    return _ms(14)


@adam_ms.mistake("That writes only the weights. The next step needs the new `mean` and `square` as well.")
def averages_not_written() -> float:
    return _ms(18)


@adam_ms.mistake("That is 2 bytes too many for each weight. The gradient is bf16, and is read but not written.")
def gradient_overcounted() -> float:
    return _ms(28)


@adam_ms.mistake("That is the time for the arithmetic. Work out the time for the bytes too, and take the longer.")
def only_the_flops() -> float:
    return _WEIGHTS * 10 / _RATE * 1e3


@adam_ms.mistake("That is in seconds, and the question asks for milliseconds.")
def in_seconds() -> float:
    return adam_ms() / 1e3


@exercise("eager-bytes", lesson=LESSON, points=2, cases=[{"M": 4, "N": 8}, {"M": 1, "N": 5}, {"M": 300, "N": 1024}])
def eager_bytes(M: int, N: int) -> int:
    """Count eager PyTorch's bytes"""
    return 2 * (9 * M * N + N)


@eager_bytes.mistake("That counts numbers. Each is 2 bytes in bf16.")
def counted_numbers(M: int, N: int) -> int:
    return eager_bytes(M, N) // 2


@eager_bytes.mistake("That is what one fused kernel would move. Eager PyTorch runs each of the four steps by itself.")
def counted_fused(M: int, N: int) -> int:
    return 2 * (2 * M * N + N)


@eager_bytes.mistake("The bias is one row of N numbers. Broadcasting uses it M times, but fetches it from memory once.")
def bias_as_a_matrix(M: int, N: int) -> int:
    return 2 * 10 * M * N


@eager_bytes.mistake("Only the bias is missing: the last step reads its N numbers.")
def bias_forgotten(M: int, N: int) -> int:
    return 2 * 9 * M * N


@eager_bytes.mistake("One matrix is missing. A kernel remembers nothing of the last, so `x * ...` reads x again.")
def x_read_once(M: int, N: int) -> int:
    return 2 * (8 * M * N + N)


_GEMMS = [
    {"M": 16, "N": 4096, "K": 1024, "weight_bits": 4, "rate": 750e12, "bandwidth": 3e12},
    {"M": 100, "N": 64, "K": 300, "weight_bits": 8, "rate": 165e12, "bandwidth": 1e12},
    {"M": 8192, "N": 4096, "K": 2048, "weight_bits": 4, "rate": 750e12, "bandwidth": 3e12},
    {"M": 1, "N": 1000, "K": 3000, "weight_bits": 16, "rate": 65e12, "bandwidth": 0.32e12},
]


def _moved(M: int, N: int, K: int, weight_bits: int) -> float:
    return 2 * M * K + N * K * weight_bits / 8 + 2 * M * N


@exercise("quantised-gemm-time", lesson=LESSON, points=3, cases=_GEMMS)
def gemm_seconds(M: int, N: int, K: int, weight_bits: int, rate: float, bandwidth: float) -> float:
    """Time a GEMM with small weights"""
    return max(2 * M * N * K / rate, _moved(M, N, K, weight_bits) / bandwidth)


@gemm_seconds.mistake("That adds the two times. A good kernel fetches and computes at once, so only the longer counts.")
def times_added(M: int, N: int, K: int, weight_bits: int, rate: float, bandwidth: float) -> float:
    return 2 * M * N * K / rate + _moved(M, N, K, weight_bits) / bandwidth


@gemm_seconds.mistake("That takes the shorter time. The kernel is not done until both its FLOPs and its bytes are.")
def shorter_time(M: int, N: int, K: int, weight_bits: int, rate: float, bandwidth: float) -> float:
    return min(2 * M * N * K / rate, _moved(M, N, K, weight_bits) / bandwidth)


@gemm_seconds.mistake("The weights were counted in bits. A byte is 8 of them.")
def bits_as_bytes(M: int, N: int, K: int, weight_bits: int, rate: float, bandwidth: float) -> float:
    return gemm_seconds(M, N, K, 8 * weight_bits, rate, bandwidth)


@gemm_seconds.mistake("The weights came to nothing. `weight_bits // 8` is 0 for 4 bits: use `/`.")
def weights_rounded_away(M: int, N: int, K: int, weight_bits: int, rate: float, bandwidth: float) -> float:
    return gemm_seconds(M, N, K, weight_bits // 8 * 8, rate, bandwidth)


@gemm_seconds.mistake("The output is missing: its M·N numbers must be written, at 2 bytes each.")
def output_forgotten(M: int, N: int, K: int, weight_bits: int, rate: float, bandwidth: float) -> float:
    return max(2 * M * N * K / rate, (_moved(M, N, K, weight_bits) - 2 * M * N) / bandwidth)


@gemm_seconds.mistake("That has half of the FLOPs. Each term of each sum takes a multiplication and an addition.")
def half_the_flops(M: int, N: int, K: int, weight_bits: int, rate: float, bandwidth: float) -> float:
    return gemm_seconds(M, N, K, weight_bits, 2 * rate, bandwidth)


def _layers() -> dict[str, Tensor]:
    N, K = torch.randint(1024, 8192, (2, 12)).double()
    return {"N": N, "K": K, "ridge": torch.randint(100, 400, (12,)).double()}


@exercise("tokens-at-the-ridge", lesson=LESSON, points=3, form=Formula(), inputs=_layers)
def tokens_at_ridge(N: Tensor, K: Tensor, ridge: Tensor) -> Tensor:
    """Derive the batch that reaches the roof"""
    return 1 / (1 / ridge - 1 / N - 1 / K)


@tokens_at_ridge.mistake("That is right for huge N and K. At real sizes the activations' bytes count too: keep them.")
def activations_ignored(ridge: Tensor) -> Tensor:
    return ridge


@tokens_at_ridge.mistake("That is 1/M. Turn it over.")
def upside_down(N: Tensor, K: Tensor, ridge: Tensor) -> Tensor:
    return 1 / tokens_at_ridge(N, K, ridge)


@tokens_at_ridge.mistake("1/N and 1/K change sign when they cross to the other side of the equation.")
def signs_kept(N: Tensor, K: Tensor, ridge: Tensor) -> Tensor:
    return 1 / (1 / ridge + 1 / N + 1 / K)


@tokens_at_ridge.mistake("1/M + 1/N + 1/K is bytes per FLOP, and the ridge is FLOPs per byte. Set it equal to 1/ridge.")
def ridge_not_inverted(N: Tensor, K: Tensor, ridge: Tensor) -> Tensor:
    return 1 / (ridge - 1 / N - 1 / K)
