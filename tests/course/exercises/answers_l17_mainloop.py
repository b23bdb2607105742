import itertools
import math

import coda_mini as coda
from coda_mini import Tile


def stages(weight_bytes=0.5, output_bytes=2):
    def most_stages(tile_m, tile_n, tile_k, shared_bytes):
        stage, output = tile_k * (2 * tile_m + weight_bytes * tile_n), output_bytes * tile_m * tile_n
        return next(n for n in itertools.count() if (n + 1) * stage + output > shared_bytes)

    return most_stages


def share(waves=lambda tiles, sms: -(-tiles // sms), ragged=True):
    def useful_share(M, N, tile_m, tile_n, sms):
        tiles = math.ceil(M / tile_m) * math.ceil(N / tile_n)
        return (M / tile_m * N / tile_n if ragged else tiles) / sms / waves(tiles, sms)

    return useful_share


def scheduler(waits_for_buffer=True, one_team=True):
    def hand_over(epilogues, buffers):
        cores = team = end = 0
        free = [0] * buffers
        for tile, length in enumerate(epilogues):
            cores = 1 + max(cores, free[tile % buffers] * waits_for_buffer)
            team = free[tile % buffers] = max(cores, team * one_team) + length
            end = max(end, team)
        return end

    return hand_over


@coda.epilogue
def by_difference(acc) -> Tile:
    u = 1 + coda.exp(acc)
    return acc - 2 * acc / (u * u + 1)


@coda.epilogue
def as_defined(acc) -> Tile:
    return acc * coda.tanh(coda.log(1 + coda.exp(acc)))


@coda.epilogue
def unguarded(acc) -> Tile:
    square = (1 + coda.exp(acc)) ** 2
    return acc * (square - 1) / (square + 1)


def clamped(limit):
    @coda.epilogue
    def mish(acc) -> Tile:
        square = (1 + coda.exp(coda.minimum(acc, limit))) ** 2
        return acc * (square - 1) / (square + 1)

    return mish


@coda.epilogue
def no_factor(acc) -> Tile:
    return 1 - 2 / ((1 + coda.exp(acc)) ** 2 + 1)


@coda.epilogue
def no_square(acc) -> Tile:
    return acc * (1 - 2 / (2 + coda.exp(acc)))


def tiles_by_area(M, N, tile_m, tile_n, sms):
    outputs_in_a_wave = sms * tile_m * tile_n
    return M * N / (-(-M * N // outputs_in_a_wave) * outputs_in_a_wave)


ANSWERS = [
    ("four-bit-ring", stages(), "passed"),
    ("four-bit-ring", stages(weight_bytes=2), "wide_weights"),
    ("four-bit-ring", stages(output_bytes=0), "no_room_for_the_output"),
    ("last-wave", share(), "passed"),
    ("last-wave", tiles_by_area, "wrong"),
    ("last-wave", share(waves=lambda tiles, sms: tiles / sms), "part_of_a_wave"),
    ("last-wave", share(waves=lambda tiles, sms: tiles // sms + 1), "spare_wave"),
    ("last-wave", share(ragged=False), "ragged_tiles_count"),
    ("hand-over", scheduler(), "passed"),
    ("hand-over", scheduler(waits_for_buffer=False), "endless_buffers"),
    ("hand-over", scheduler(one_team=False), "epilogues_overlap"),
    ("hand-over", lambda epilogues, buffers: len(epilogues) + sum(epilogues), "nothing_overlaps"),
    ("short-mish", by_difference, "passed"),
    ("short-mish", as_defined, "too_long"),
    ("short-mish", unguarded, "infinity_over_infinity"),
    ("short-mish", clamped(20.0), "passed"),
    ("short-mish", clamped(80.0), "infinity_over_infinity"),  # exp(80) fits in fp32, and its square does not
    ("short-mish", no_factor, "gate_only"),
    ("short-mish", no_square, "not_squared"),
]
