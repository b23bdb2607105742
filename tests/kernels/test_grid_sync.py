"""These barriers change no result, so only these tests would see one that holds nobody, or holds them for ever."""

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from coda_mini.kernels import grid_sync

pytestmark = pytest.mark.gpu


@gluon.jit
def count_those_present(present, seen, ROUNDS: gl.constexpr):
    for i in range(ROUNDS):
        for _ in range(4 * (gl.program_id(0) == i % gl.num_programs(0))):  # each round, another program is late
            gl.atomic_add(present + i, 0)
        gl.atomic_add(present + i, 1)
        grid_sync.arrive_and_wait()
        gl.store(seen + i * gl.num_programs(0) + gl.program_id(0), gl.atomic_add(present + i, 0))


def present_after_each_barrier(programs, rounds):
    present, seen = (torch.zeros(rounds, n, dtype=torch.int32, device="cuda") for n in (1, programs))
    count_those_present[(programs,)](present, seen, rounds, num_warps=1)
    return seen


def test_a_barrier_waits_for_a_late_program_but_not_for_those_that_cannot_start():
    crowd = 100 * torch.cuda.get_device_properties().multi_processor_count  # more than a card runs at once
    assert present_after_each_barrier(crowd, 101).min() < crowd
    for programs in (16, 2, 7):  # on the same counter, which that has left in order
        # A mean, since a program rightly gives up if the card turns to another process meanwhile.
        assert (present_after_each_barrier(programs, 101) == programs).float().mean() > 0.9
