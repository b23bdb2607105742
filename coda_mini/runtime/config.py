"""Which mainloop runs, on what tiles, and why."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coda_mini.gpus import Card, card_of
from coda_mini.runtime import arguments


class Config(NamedTuple):
    """Overrides for `gemm`. Whatever is left as None, the library picks."""

    mainloop: str | None = None  # "portable" or "hopper"
    tile_m: int | None = None
    tile_n: int | None = None
    tile_k: int | None = None
    warps: int | None = None  # that work on one tile
    stages: int | None = None  # how many steps of the K loop are in flight
    slices: int | None = None  # the epilogue takes the tile in this many strips
    group: int | None = None  # rows of tiles that are walked together
    tma: bool | None = None  # load the operands with the card's copy engine, not through pointers


class Plan(NamedTuple):
    config: Any  # a Config with nothing left as None
    reason: str


HOPPER_BAND = 64  # rows that the Hopper mainloop's epilogue takes at once

PING_PONG = Config("hopper", 128, 128, 64, warps=4, stages=5, slices=2, group=4, tma=True)
PACED = PING_PONG._replace(group=8)
COOPERATIVE = Config("hopper", 128, 256, 64, warps=4, stages=4, slices=8, group=8, tma=True)

LONG_K = 12_288  # from here on the epilogue is too small a part of a tile's time to be worth hiding
WIDE_N = 32_000  # a vocabulary: from here on ping-pong's programs drift so far apart that `pacing` pays

preferred = Config()
hopper_fault: str | None = None  # set by the launcher, if this Triton cannot compile the Hopper mainloop


@contextlib.contextmanager
def preferring(config: Config) -> Iterator[None]:
    """Use `config` for each `gemm` that is given none, such as those inside a model. It holds in every thread."""
    global preferred
    before, preferred = preferred, config
    try:
        yield
    finally:
        preferred = before


def plan(a: Tensor, w: Tensor, /, *, config: Config | None = None) -> Plan:
    """Say how `gemm` would multiply these operands, and why."""
    arguments.check_operands(a, w)
    return choose(arguments.as_rows(a), w, config)


def choose(a: Tensor, w: Tensor, config: Config | None) -> Plan:
    if not isinstance(config, Config | None):
        raise TypeError(f"`config` must be a coda.Config, such as Config(mainloop='portable'), not {config!r}.")
    card = card_of(a.device)
    unaligned = "a" if not tma_can_read(a) else "w" if not tma_can_read(w) else None
    # A compiled kernel serves every shape. The interpreter compiles nothing, and is quickest on tiles that just fit.
    shape = None if card else (len(a), *w.shape)
    # Wide tiles would be too few for a narrow N. If `a` is transposed, K counts tokens, which must not recompile.
    long = LONG_K <= a.shape[1] <= 8 * len(w) and a.stride(1) == 1
    on_hopper = COOPERATIVE if long else PACED if len(w) >= WIDE_N else PING_PONG
    return _choose(card, a.element_size(), unaligned, on_hopper, shape, hopper_fault, config or preferred)


def sharers(tile_m: int, tile_n: int) -> int:
    """How many of the Hopper mainloop's consumers work on each tile. One's registers hold 128 x 128."""
    return 2 if tile_m * tile_n > 128 * 128 else 1


def is_paced(config: Any) -> bool:
    """Ping-pong gains from taller groups only while its programs are in step, so with those they keep step."""
    return sharers(config.tile_m, config.tile_n) == 1 and config.group > PING_PONG.group


def is_transposed(x: Tensor) -> bool:
    return x.stride(0) == 1 and x.stride(1) != 1


def in_memory_order(x: Tensor, tile: int, tile_k: int) -> tuple[Tensor, tuple[int, int]]:
    """An operand, and the block of it that one step loads, both with the contiguous axis last."""
    return (x.T, (tile_k, tile)) if is_transposed(x) else (x, (tile, tile_k))


def tma_can_read(x: Tensor) -> bool:
    outer, inner = x.stride()[::-1] if is_transposed(x) else x.stride()
    return inner == 1 and outer > 0 and outer * x.element_size() % 16 == 0 and x.data_ptr() % 16 == 0


@functools.lru_cache(maxsize=1024)
def _choose(
    card: Card | None,
    itemsize: int,
    unaligned: str | None,
    on_hopper: Config,
    shape: Any,
    fault: str | None,
    asked: Config,
) -> Plan:
    _check_values(asked)
    no_tma = no_hopper = None
    if card and card.capability < 90:
        no_tma = f"an sm_{card.capability} card has no TMA"
    elif unaligned:
        no_tma = f"the rows of `{unaligned}` are not contiguous and 16-byte aligned, as TMA needs"
    if card is None:
        no_hopper = "CPU tensors run in the interpreter"
    elif card.capability != 90:
        no_hopper = f"an sm_{card.capability} card is not a Hopper"
    elif fault or no_tma or itemsize != 2:
        no_hopper = fault or no_tma or "the Hopper mainloop takes bf16 and fp16, not fp32"
    elif asked.tma is False or asked.warps not in (None, 4) or (asked.tile_m or 128) not in (64, 128):
        no_hopper = "the Hopper mainloop uses TMA, 4 warps and tiles of 64 or 128 rows"
    if asked.mainloop == "hopper" and no_hopper:
        raise ValueError(f"`config` asks for the Hopper mainloop, but {no_hopper}.")
    if asked.tma and no_tma:
        raise ValueError(f"`config` asks for TMA, but {no_tma}.")

    if not no_hopper and asked.mainloop != "portable":
        default = on_hopper
        if asked not in (Config(), Config("hopper")):  # an override changes the same settings, whatever the shape
            default = COOPERATIVE if asked.tile_n == 256 else PING_PONG
        reason = "a Hopper card, and operands that TMA reads"
    else:
        default = _portable_default(card, itemsize, tma=not no_tma and asked.tma is not False, shape=shape)
        reason = no_hopper or "`config` asks for it"
    config: Any = Config._make((mine if mine is not None else its for mine, its in zip(asked, default, strict=True)))
    if asked.slices is None:
        config = config._replace(slices=min(config.slices, config.tile_n // 16))
    if config.tile_n // config.slices < 16:
        raise ValueError(f"`config` cuts {config.tile_n} columns into {config.slices} slices, but each needs 16.")
    return Plan(config, f"{config.mainloop} mainloop: {reason}")


def _portable_default(card: Card | None, itemsize: int, tma: bool, shape: Any) -> Config:
    if card is None:
        M, N, K = (max(16, 1 << (size - 1).bit_length()) for size in shape)
        return Config("portable", min(M, 128), min(N, 128), min(K, 256), 4, 1, 1, 8, False)
    if itemsize == 4 or card.capability < 80:  # often no tensor cores, and then every product costs a register
        return Config("portable", 64, 64, 32, 4, 3, 1, 8, tma)
    if card.shared_bytes > 200_000 and tma:
        return Config("portable", 128, 256, 64, 8, 4, 4, 8, tma)
    return Config("portable", 128, 128, 64, 8, 3, 2, 8, tma)


def _check_values(config: Config) -> None:
    if config.mainloop not in (None, "portable", "hopper"):
        raise ValueError(f"`config.mainloop` is 'portable' or 'hopper', not {config.mainloop!r}.")
    tiles, few = [16, 32, 64, 128, 256], [1, 2, 4, 8, 16]
    allowed = {"tile_m": tiles, "tile_n": tiles, "tile_k": tiles, "warps": few, "slices": few}
    for name, choices in (allowed | {"stages": range(1, 13), "group": range(1, 65)}).items():
        value = getattr(config, name)
        if value is not None and (type(value) is not int or value not in choices):
            listed = f"from 1 to {choices[-1]}" if isinstance(choices, range) else f"one of {choices}"
            raise ValueError(f"`config.{name}` must be {listed}, not {value!r}.")
    if config.stages == 1 and config.mainloop != "portable":
        raise ValueError("`config.stages` of 1 would stall the Hopper mainloop. Add mainloop='portable'.")


def dot_precision(a: Tensor) -> str:
    """Triton would round fp32 operands to TF32. Do so only if PyTorch has been told that it may."""
    return "tf32" if a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
