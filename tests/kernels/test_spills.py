"""With no override, no shipped epilogue makes the K loop spill registers, on any GPU that the library compiles for.

SPILL_TEST=all compiles every epilogue, which is slow. Otherwise it takes those nearest to spilling.
"""

import heapq
import itertools
import os
import re

import pytest
import torch

import coda_mini as coda
from coda_mini.gpus import CARDS, compile_only
from coda_mini.interpreter import launch_trace
from coda_mini.measure import compile_report
from coda_mini.runtime import config as configs
from tests.epilogue_cases import CASES, make_case

ONE_FOR_EACH_EPILOGUE = list({epilogue: name for name, (epilogue, _, _) in CASES.items()}.values())
EVERY_EPILOGUE = os.environ.get("SPILL_TEST") == "all"
NAMES = ONE_FOR_EACH_EPILOGUE if EVERY_EPILOGUE else ["layernorm-backward", "norm-statistics", "loss-saving"]
OTHER_TILES = [*configs.SMALL_TILES, *configs.SKINNY_TILES]
# N and K of a large GEMM. Between them they get every schedule of the Hopper mainloop, paced and not.
LARGE_SIZES = [(2048, 1024), (8192, 1024), (2048, 4096), (2048, 8192), (8192, 4096)]


def spills_in_the_k_loop(compiled):
    """The fewest loads and stores of local memory on any path from the matrix instructions back to them."""
    if compile_report.usage(compiled)[1] == 0:
        return 0
    listing = re.findall(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?) ?;", compile_report._cuobjdump("-sass", compiled), re.M)
    code = {int(address, 16): text for address, text in listing}

    def successors(address):
        text = code[address]
        target = re.search(r"\bBRA\b.*0x([0-9a-f]+)$", text)
        always_leaves = re.fullmatch(r"(BRA(\.U)? 0x\w+|EXIT|RET.*)", text)
        return ([] if always_leaves else [address + 16]) + ([int(target[1], 16)] if target else [])

    def fewest_round_from(start):
        waiting, seen = [(0, after) for after in successors(start)], set()
        while waiting:
            spills, address = heapq.heappop(waiting)
            if address == start:
                return spills
            if address in code and address not in seen:
                seen.add(address)
                spills += bool(re.search(r"\b(LDL|STL)\b", code[address]))
                for after in successors(address):
                    heapq.heappush(waiting, (spills, after))
        return None

    on_tensor_cores = [address for address, text in code.items() if re.search(r"\b(HMMA|HGMMA|UTCHMMA)\b", text)]
    products = on_tensor_cores or [address for address, text in code.items() if re.search(r"\bFFMA2?\b", text)]
    rounds = [fewest_round_from(address) for address in products[:: max(1, len(products) // 16)]]
    in_a_loop = sorted(spills for spills in rounds if spills is not None)
    # A persistent kernel's epilogue is in a loop as well, and has some FFMAs, but far fewer than the K loop.
    return in_a_loop[-1] if on_tensor_cores else in_a_loop[len(in_a_loop) // 2]


def compiled_for(card, name, dtype, config=None):
    if dtype == torch.bfloat16 and CARDS[card].capability < 80:
        dtype = torch.float16
    epilogue, a, w, inputs = make_case(name, 256, 256, 128, dtype=dtype)
    with compile_only(CARDS[card]), launch_trace.watch() as seen:
        coda.gemm(a, w, epilogue, config=config, **inputs)
    return seen[0].compiled


@pytest.mark.slow
def test_too_few_warps_for_a_tile_do_spill_there():
    assert spills_in_the_k_loop(compiled_for("sm_75", "identity", torch.float16, coda.Config(warps=4))) > 0


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["16-bit", "fp32"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("card", CARDS)
def test_the_default_does_not(card, name, dtype):
    assert spills_in_the_k_loop(compiled_for(card, name, dtype)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES if EVERY_EPILOGUE else NAMES[:1])
@pytest.mark.parametrize("default", OTHER_TILES, ids=lambda c: f"{c.tile_m}x{c.tile_n}")
def test_nor_do_the_defaults_for_small_sizes(default, name, monkeypatch):
    monkeypatch.setattr(configs, "choose", lambda *_: (default, ""))
    for card in ["sm_90"] if default.tma else [card for card in CARDS if card != "sm_75"]:
        assert spills_in_the_k_loop(compiled_for(card, name, torch.bfloat16)) == 0, card


def default_for(name, N, K):
    a, w = (torch.empty(rows, K, dtype=torch.bfloat16) for rows in (16384, N))
    with compile_only(CARDS["sm_90"]):
        return coda.plan(a, w, CASES[name][0]).config


def test_the_large_sizes_reach_every_schedule():
    defaults = [default_for(name, N, K) for name in NAMES for N, K in LARGE_SIZES]
    schedules = {(default.stagger, default.paced) for default in defaults}
    staggers = [config.stagger for config in (configs.PING_PONG, configs.STAGGERED, configs.STAGGERED_WIDELY)]
    assert schedules == set(itertools.product(staggers, [False, True]))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("N", "K"), LARGE_SIZES)
def test_nor_do_the_defaults_for_large_sizes(N, K, name):
    assert spills_in_the_k_loop(compiled_for("sm_90", name, torch.bfloat16, default_for(name, N, K))) == 0
