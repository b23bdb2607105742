"""Exercises of lesson 17, "Hiding the epilogue"."""

import math
import random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.course.checks import Epilogue, exercise
from coda_mini.course.checks.answer_run import Run
from coda_mini.course.checks.call_arguments import Named
from coda_mini.course.checks.verdict import Rejected
from coda_mini.course.gemm_cases import operands

LESSON = "17_hiding_the_epilogue"


@exercise(
    "four-bit-ring",
    lesson=LESSON,
    points=2,
    cases=[
        {"tile_m": 64, "tile_n": 256, "tile_k": 64, "shared_bytes": 232_448},
        {"tile_m": 128, "tile_n": 128, "tile_k": 64, "shared_bytes": 101_376},
        {"tile_m": 16, "tile_n": 128, "tile_k": 128, "shared_bytes": 166_912},
    ],
)
def most_stages(tile_m: int, tile_n: int, tile_k: int, shared_bytes: int) -> int:
    """Budget a ring for 4-bit weights"""
    return (shared_bytes - 2 * tile_m * tile_n) // (2 * tile_m * tile_k + tile_n * tile_k // 2)


@most_stages.mistake("That is the count for 16-bit weights. A 4-bit weight takes half a byte.")
def wide_weights(tile_m: int, tile_n: int, tile_k: int, shared_bytes: int) -> int:
    return (shared_bytes - 2 * tile_m * tile_n) // (2 * (tile_m + tile_n) * tile_k)


@most_stages.mistake("The ring cannot have all of the shared memory. Set the output tile's room aside first.")
def no_room_for_the_output(tile_m: int, tile_n: int, tile_k: int, shared_bytes: int) -> int:
    return most_stages(tile_m, tile_n, tile_k, shared_bytes + 2 * tile_m * tile_n)


@exercise(
    "last-wave",
    lesson=LESSON,
    points=2,
    cases=[
        {"M": 2048, "N": 2304, "tile_m": 128, "tile_n": 256, "sms": 132},
        {"M": 1536, "N": 1408, "tile_m": 128, "tile_n": 128, "sms": 132},
        {"M": 1030, "N": 3000, "tile_m": 128, "tile_n": 64, "sms": 100},  # its ragged tiles make a whole wave more
    ],
)
def useful_share(M: int, N: int, tile_m: int, tile_n: int, sms: int) -> float:
    """Count what the last wave wastes"""
    waves = math.ceil(math.ceil(M / tile_m) * math.ceil(N / tile_n) / sms)
    return M * N / (waves * sms * tile_m * tile_n)


@useful_share.mistake("You have let the last wave take a fraction of the time. It takes as long as a full one.")
def part_of_a_wave(M: int, N: int, tile_m: int, tile_n: int) -> float:
    return useful_share(M, N, tile_m, tile_n, 1)


@useful_share.mistake("The waves are right, but you counted a ragged tile as all useful. Only M × N outputs are.")
def ragged_tiles_count(M: int, N: int, tile_m: int, tile_n: int, sms: int) -> float:
    return useful_share(math.ceil(M / tile_m), math.ceil(N / tile_n), 1, 1, sms)


@useful_share.mistake("When the tiles fill their waves exactly, `tiles // sms + 1` is one too many. Round up.")
def spare_wave(M: int, N: int, tile_m: int, tile_n: int, sms: int) -> float:
    waves = math.ceil(M / tile_m) * math.ceil(N / tile_n) // sms + 1
    return M * N / (waves * sms * tile_m * tile_n)


def _hand_over(epilogues: list[float], buffers: int, one_at_a_time: bool = True) -> float:
    multiplied, finished = 0.0, [0.0] * buffers
    for length in epilogues:
        multiplied = max(multiplied, finished[-buffers]) + 1
        finished.append(max(multiplied, finished[-1] if one_at_a_time else 0) + length)
    return max(finished)


@exercise(
    "hand-over",
    lesson=LESSON,
    points=3,
    cases=[
        {"rough": [0.4, 0.4, 0.4], "buffers": 2},
        {"rough": [3, 2, 0.2, 0.2, 0.2, 0.2, 0.2], "buffers": 2},
        {"rough": [0.5, 2, 0.5, 0.5], "buffers": 1},
        {"rough": [0.2, 4, 2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 1.5], "buffers": 3},
    ],
    inputs=lambda rough, buffers: {
        "epilogues": [round(length + random.uniform(0, 0.1), 2) for length in rough],
        "buffers": buffers,
    },
)
def hand_over(epilogues: list[float], buffers: int) -> float:
    """Schedule a mainloop that hands its tiles over"""
    return _hand_over(epilogues, buffers)


@hand_over.mistake(
    "Your multiplier never waits. But tile i uses the accumulator of tile i - buffers, and cannot start until that "
    "tile's epilogue has finished."
)
def endless_buffers(epilogues: list[float]) -> float:
    return _hand_over(epilogues, len(epilogues))


@hand_over.mistake(
    "That is ping-pong, where two epilogues may overlap. Here one team runs them all, so each also waits for the one "
    "before it."
)
def epilogues_overlap(epilogues: list[float], buffers: int) -> float:
    return _hand_over(epilogues, buffers, one_at_a_time=False)


@hand_over.mistake("Nothing overlaps in your schedule. With a second accumulator, the next multiplication can start.")
def nothing_overlaps(epilogues: list[float]) -> float:
    return _hand_over(epilogues, 1)


MOST_INSTRUCTIONS = 24


class _ShortEpilogue(Epilogue):
    def audit(self, run: Run, case: Named) -> None:
        """Counts what the epilogue adds to a kernel whose threads each hold 32 values."""
        from coda_mini.measure.compile_report import compile_reports
        from coda_mini.runtime.api import gemm
        from coda_mini.runtime.config import Config

        if not case.get("counted"):
            return
        operand, config = torch.empty(64, 64, dtype=torch.bfloat16), Config("portable", 64, 64, 32, warps=4)

        def lines(epilogue: Any) -> int:
            return compile_reports(lambda: gemm(operand, operand, epilogue, config=config), "sm_80")[0].sass_lines

        each = (lines(run.launches[0].epilogue) - lines(None)) / 32
        if each > MOST_INSTRUCTIONS:
            raise Rejected(
                f"The values are right, but take {each:.1f} instructions each, and {MOST_INSTRUCTIONS} will do.",
                "too_long",
                "`log` and `tanh` are long, and here they undo most of each other's work. Write the tanh with "
                "exponentials, and simplify until one `exp` and one division are left.",
            )


def _mish_inputs(M: int, N: int, K: int, large: bool) -> dict[str, Tensor]:
    inputs = operands(M, N, K)
    if large:
        inputs["a"][:, 0], inputs["w"][:, 0] = 1, 120 * (torch.arange(N) % 3 - 1)
    return inputs


@exercise(
    "short-mish",
    lesson=LESSON,
    points=4,
    form=_ShortEpilogue(),
    cases=[
        {"M": 32, "N": 32, "K": 16, "large": False},
        {"M": 45, "N": 70, "K": 33, "large": True, "counted": True},
    ],
    inputs=_mish_inputs,
)
def mish(a: Tensor, w: Tensor) -> Tensor:
    """Shorten an activation"""
    return F.mish(a @ w.T)


@mish.mistake(
    "The algebra is right, but for large z the exponential overflows, and infinity over infinity is NaN. Past z = 20 "
    "the fraction is 1 to every digit, so the exponential can be given a smaller number."
)
def infinity_over_infinity(a: Tensor, w: Tensor) -> Tensor:
    return mish(a, w).where(a @ w.T < 44, torch.nan)


@mish.mistake("That is tanh(softplus(z)) alone. Mish multiplies it by z.")
def gate_only(a: Tensor, w: Tensor) -> Tensor:
    return F.softplus(a @ w.T).tanh()


@mish.mistake("That is z · (u - 1) / (u + 1), with u = 1 + exp(z). tanh(s) has exp(2s) in it, so u must be squared.")
def not_squared(a: Tensor, w: Tensor) -> Tensor:
    z = a @ w.T
    return z * (F.softplus(z) / 2).tanh()
