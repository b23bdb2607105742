"""Which mainloop runs, on what tiles, and why."""

import contextlib
import enum
import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from coda_mini.compiler.signature import Signature
from coda_mini.compiler.traced_epilogue import TracedEpilogue
from coda_mini.gpus import Card, card_of
from coda_mini.kernels import HOPPER_EPILOGUE_ROWS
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
    paced: bool | None = None  # the Hopper mainloop's programs wait for each other now and then
    stagger: int | None = None  # on a tile that both Hopper consumers share, the steps by which the second trails


class Mainloop(enum.Enum):
    HOPPER = "hopper"
    PORTABLE = "portable"
    NONE = None  # for `apply`, which reads its accumulator from memory


class ResolvedConfig(NamedTuple):
    """A `Config` with every choice made."""

    mainloop: Mainloop
    tile_m: int
    tile_n: int
    tile_k: int
    warps: int
    stages: int
    slices: int
    group: int
    tma: bool
    paced: bool = False
    stagger: int = 0
    mainloop_was_asked_for: bool = False  # then no other may stand in for it

    def tiles(self, M: int, N: int) -> int:
        return -(-M // self.tile_m) * -(-N // self.tile_n)

    def waves(self, M: int, N: int, card: Card) -> int:
        """A wave is a tile for each SM. The last one may be part empty."""
        return -(-self.tiles(M, N) // card.sms)

    def persistent_programs(self, M: int, N: int, card: Card) -> int:
        """One for each SM, unless a smaller multiple of `group` needs no more waves.

        Then each wave takes whole columns of a group of tiles, and fewer operands come from HBM for two waves.
        """
        tiles = self.tiles(M, N)
        whole_columns = -(-tiles // (self.waves(M, N, card) * self.group))
        return min(whole_columns * self.group, card.sms, tiles)

    @property
    def consumers_per_tile(self) -> int:
        """On the Hopper mainloop, 1 is ping-pong and 2 is cooperative. One consumer's registers hold 128 x 128."""
        return 2 if self.tile_m * self.tile_n > 128 * 128 else 1

    @property
    def epilogue_rows(self) -> int:
        """How many rows of a tile the epilogue takes at once."""
        return HOPPER_EPILOGUE_ROWS if self.mainloop is Mainloop.HOPPER else self.tile_m


class Plan(NamedTuple):
    config: Config  # with nothing left as None
    reason: str


PING_PONG = ResolvedConfig(Mainloop.HOPPER, 128, 128, 64, warps=4, stages=5, slices=2, group=4, tma=True)
PACED = PING_PONG._replace(group=8, paced=True)
COOPERATIVE = ResolvedConfig(Mainloop.HOPPER, 128, 256, 64, warps=4, stages=4, slices=8, group=8, tma=True)

STAGGERED = COOPERATIVE._replace(slices=4, stagger=5)
# For an epilogue that reads whole tiles. It takes longer, and its buffers need the shared memory of a stage.
STAGGERED_WIDELY = STAGGERED._replace(stages=3, stagger=8)

# For a GEMM that has too few of those tiles to occupy the SMs, from the largest down. A small tile takes more of K in
# each step, or the waits at the barriers would outlast the step.
SMALL_TILES = [
    PING_PONG._replace(tile_m=64, tile_n=128, tile_k=64, stages=7, group=8),
    PING_PONG._replace(tile_m=64, tile_n=64, tile_k=128, stages=6, group=8),
    PING_PONG._replace(tile_m=64, tile_n=32, tile_k=128, stages=8, group=8),
]
# For a few rows, the GEMM only streams w from HBM. These use pointers, as TMA is slow to fill a tile's missing rows.
SKINNY_TILES = [
    ResolvedConfig(Mainloop.PORTABLE, 16, 64, 128, warps=4, stages=5, slices=1, group=8, tma=False),
    ResolvedConfig(Mainloop.PORTABLE, 16, 32, 256, warps=4, stages=4, slices=1, group=8, tma=False),
    ResolvedConfig(Mainloop.PORTABLE, 16, 16, 256, warps=2, stages=6, slices=1, group=8, tma=False),
]

FEW_ROWS = 32  # at most, for the skinny tiles
OCCUPIED = 0.7  # a smaller tile pays only if the larger one would leave work for less than this share of the SMs
LONG_K = 2048  # from here on, loading less is worth more than hiding all of the epilogue
LONG_K_READING_TILES = 4096  # the same, for an epilogue that reads whole tiles
SHARED_TILE_GAIN = 0.04  # about what it gains then, and so the most that its last wave may waste
DRIFTING_SIZE = 8192  # from this N or K on, the programs drift so far apart that pacing pays
SHORT_LAUNCH_ROWS = 1024  # but with no more rows than this, a ping-pong launch is over before they do

preferred = Config()
hopper_fault: str | None = None  # set by `gemm`, if this Triton cannot compile the Hopper mainloop


@contextlib.contextmanager
def preferring(config: Config) -> Iterator[None]:
    """Use `config` for each `gemm` that is given none, such as those inside a model. It holds in every thread."""
    global preferred
    before, preferred = preferred, config
    try:
        yield
    finally:
        preferred = before


def plan(a: Tensor, w: Tensor, epilogue: TracedEpilogue | None = None, /, *, config: Config | None = None) -> Plan:
    """Say how `gemm` would multiply these operands before this epilogue, and why."""
    arguments.check_operands(a, w, arguments.KERNEL_DTYPES)
    if not isinstance(epilogue, TracedEpilogue | None):
        raise TypeError(f"plan takes a function decorated with @coda.epilogue, but it was given {epilogue!r}.")
    chosen, reason = choose(arguments.as_rows(a), w, epilogue.signature if epilogue else None, config)
    settings = {name: getattr(chosen, name) for name in Config._fields}
    return Plan(Config(**settings | {"mainloop": chosen.mainloop.value}), reason)


def choose(a: Tensor, w: Tensor, signature: Signature | None, config: Config | None) -> tuple[ResolvedConfig, str]:
    """The configuration for `a @ w.T`, and the reason for its mainloop."""
    if not isinstance(config, Config | None):
        raise TypeError(f"`config` must be a coda.Config, such as Config(mainloop='portable'), not {config!r}.")
    asked = config or preferred
    _check_values(asked)
    arguments.check_fp8_operands(a, w)
    if a.dtype == arguments.FP8 and asked.tile_k == 16:
        raise ValueError("`config.tile_k` is 16, but one tensor core instruction takes 32 values of K in fp8.")
    card = card_of(a.device)
    no_tma = _why_no_tma(card, a, w)
    no_hopper = _why_not_hopper(card, a, w, no_tma, asked)
    if asked.mainloop == "hopper" and no_hopper:
        raise ValueError(f"`config` asks for the Hopper mainloop, but {no_hopper}.")
    if asked.tma and no_tma:
        raise ValueError(f"`config` asks for TMA, but {no_tma}.")

    if card and asked == Config() and _is_skinny(card, a):
        skinny = _largest_that_occupies(card, SKINNY_TILES, 1, len(w))
        return skinny, "portable mainloop: a few rows, so a skinny tile"
    if card is None or no_hopper or asked.mainloop == "portable":
        default = _portable_default(card, a, w, tma=not no_tma and asked.tma is not False)
        return _override(_for_dtype(default, a), asked), f"portable mainloop: {no_hopper or '`config` asks for it'}"
    default = _for_dtype(_hopper_default(card, a, w, signature, asked), a)
    return _override(default, asked), "hopper mainloop: a Hopper card, and operands that TMA reads"


def _for_dtype(default: ResolvedConfig, a: Tensor) -> ResolvedConfig:
    """In fp8, the same bytes of shared memory hold twice as much of K."""
    return default._replace(tile_k=min(2 * default.tile_k, 256)) if a.dtype == arguments.FP8 else default


def choose_for_apply(x: Tensor) -> ResolvedConfig:
    """Small tiles keep many loads in flight on a GPU. The interpreter pays by the tile."""
    tile_m = 16 if card_of(x.device) else 64
    return ResolvedConfig(Mainloop.NONE, tile_m, 256, tile_k=0, warps=4, stages=1, slices=1, group=1, tma=False)


def is_transposed(x: Tensor) -> bool:
    return x.stride(0) == 1 and x.stride(1) != 1


def in_memory_order(x: Tensor, tile: int, tile_k: int) -> tuple[Tensor, tuple[int, int]]:
    """An operand, and the block of it that one step loads, both with the contiguous axis last."""
    return (x.T, (tile_k, tile)) if is_transposed(x) else (x, (tile, tile_k))


def tma_can_read(x: Tensor) -> bool:
    outer, inner = x.stride()[::-1] if is_transposed(x) else x.stride()
    return inner == 1 and outer > 0 and outer * x.element_size() % 16 == 0 and x.data_ptr() % 16 == 0


def _why_no_tma(card: Card | None, a: Tensor, w: Tensor) -> str | None:
    if card and card.capability < 90:
        return f"an sm_{card.capability} card has no TMA"
    for name, x in (("a", a), ("w", w)):
        if not tma_can_read(x):
            return f"the rows of `{name}` are not contiguous and 16-byte aligned, as TMA needs"
    return None


def _why_not_hopper(card: Card | None, a: Tensor, w: Tensor, no_tma: str | None, asked: Config) -> str | None:
    if card is None:
        return "CPU tensors run in the interpreter"
    if card.capability != 90:
        return f"an sm_{card.capability} card is not a Hopper"
    if hopper_fault or no_tma:
        return hopper_fault or no_tma
    if a.element_size() == 4:
        return "the Hopper mainloop takes bf16, fp16 and fp8, not fp32"
    if a.dtype == arguments.FP8 and (is_transposed(a) or is_transposed(w)):  # K is 1, or it would have been refused
        return "the Hopper mainloop cannot transpose fp8"
    if asked.tma is False or asked.warps not in (None, 4) or asked.tile_m not in (None, 64, 128):
        return "the Hopper mainloop uses TMA, 4 warps and tiles of 64 or 128 rows"
    return None


def _hopper_default(card: Card, a: Tensor, w: Tensor, signature: Signature | None, asked: Config) -> ResolvedConfig:
    overrides_the_tiling = asked._replace(mainloop=None, paced=None) != Config()
    if overrides_the_tiling:  # then it changes the same settings, whatever the shape
        return COOPERATIVE if asked.tile_n == 256 or asked.stagger else PING_PONG
    M, (N, K) = len(a), w.shape
    is_wide = N >= DRIFTING_SIZE
    ping_pong = PACED if is_wide and M > SHORT_LAUNCH_ROWS else PING_PONG
    if asked == Config():
        rows_fit_a_small_tile = len(a) <= SMALL_TILES[0].tile_m
        largest = _largest_that_occupies(
            card, SMALL_TILES if rows_fit_a_small_tile else [ping_pong, *SMALL_TILES], M, N
        )
        if largest is not ping_pong:
            return largest

    reads_tiles = signature is not None and any(kind.axes == "MN" for kind in signature.inputs.values())
    long_k = LONG_K_READING_TILES if reads_tiles else LONG_K
    if a.dtype == arguments.FP8:  # it loads as many bytes, and lasts as long, as half the K does in 16 bits
        K //= 2
    if long_k > K or is_transposed(a):  # if `a` is transposed, K counts tokens, which must not recompile
        return ping_pong
    # A wave of shared tiles takes twice as long.
    if 2 * STAGGERED.waves(M, N, card) > (1 + SHARED_TILE_GAIN) * PING_PONG.waves(M, N, card):
        return ping_pong
    staggered = STAGGERED_WIDELY if reads_tiles else STAGGERED
    if is_wide:  # in step, groups can be twice as tall, so a wide w comes from HBM half as often
        return staggered._replace(group=2 * staggered.group, paced=True)
    return staggered._replace(paced=K >= DRIFTING_SIZE)


def _is_skinny(card: Card, a: Tensor) -> bool:
    on_tensor_cores = card.capability >= 80 and a.element_size() == 2
    return on_tensor_cores and len(a) <= FEW_ROWS


def _largest_that_occupies(card: Card, ladder: list[ResolvedConfig], M: int, N: int) -> ResolvedConfig:
    return next((config for config in ladder if config.tiles(M, N) >= OCCUPIED * card.sms), ladder[-1])


def _portable_default(card: Card | None, a: Tensor, w: Tensor, tma: bool) -> ResolvedConfig:
    portable = functools.partial(ResolvedConfig, Mainloop.PORTABLE, group=8)
    if card is None:  # the interpreter compiles nothing, and is quickest on tiles that just fit
        M, N, K = (max(16, 1 << (size - 1).bit_length()) for size in (len(a), *w.shape))
        return portable(min(M, 128), min(N, 128), min(K, 256), warps=4, stages=1, slices=1, tma=False)
    if a.element_size() == 4 or card.capability < 80:  # often no tensor cores, and then each product costs a register
        return portable(64, 64, 32, warps=8, stages=3, slices=1, tma=tma)
    if card.shared_bytes > 200_000 and tma:
        tile_n = 256 if card.capability == 90 else 128  # on sm_100, 256 makes some epilogues spill inside the K loop
        return portable(128, tile_n, 64, warps=8, stages=4, slices=4, tma=tma)
    return portable(128, 128, 64, warps=8, stages=3, slices=2, tma=tma)


@functools.lru_cache(maxsize=1024)
def _override(default: ResolvedConfig, asked: Config) -> ResolvedConfig:
    given = {name: value for name, value in asked._asdict().items() if value is not None and name != "mainloop"}
    config = default._replace(**given, mainloop_was_asked_for=asked.mainloop is not None)
    if asked.slices is None:
        config = config._replace(slices=min(config.slices, config.tile_n // 16))
    if config.tile_n // config.slices < 16:
        raise ValueError(f"`config` cuts {config.tile_n} columns into {config.slices} slices, but each needs 16.")
    if config.mainloop is not Mainloop.HOPPER:
        return config._replace(paced=False, stagger=0)
    if config.consumers_per_tile == 1:
        config = config._replace(stagger=0)
    if asked.paced is None and asked.group:  # ping-pong gains from taller groups only while its programs are in step
        return config._replace(paced=config.consumers_per_tile == 1 and config.group > PING_PONG.group)
    return config


def _check_values(config: Config) -> None:
    if config.mainloop not in (None, "portable", "hopper"):
        raise ValueError(f"`config.mainloop` is 'portable' or 'hopper', not {config.mainloop!r}.")
    tiles, few = [16, 32, 64, 128, 256], [1, 2, 4, 8, 16]
    allowed = {"tile_m": tiles, "tile_n": tiles, "tile_k": tiles, "warps": few, "slices": few}
    for name, choices in (allowed | {"stages": range(1, 13), "group": range(1, 65), "stagger": range(65)}).items():
        value = getattr(config, name)
        if value is not None and (type(value) is not int or value not in choices):
            listed = f"from {choices[0]} to {choices[-1]}" if isinstance(choices, range) else f"one of {choices}"
            raise ValueError(f"`config.{name}` must be {listed}, not {value!r}.")
    if not isinstance(config.paced, bool | None):
        raise ValueError(f"`config.paced` is True or False, not {config.paced!r}.")
    if config.stages == 1 and config.mainloop != "portable":
        raise ValueError("`config.stages` of 1 would stall the Hopper mainloop. Add mainloop='portable'.")


def dot_precision(a: Tensor) -> str:
    """Triton would round fp32 operands to TF32. Do so only if PyTorch has been told that it may."""
    return "tf32" if a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
