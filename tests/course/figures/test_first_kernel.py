import pytest
import torch

import coda_mini as coda
from coda_mini.course.figures import first_kernel


@pytest.mark.parametrize(
    ("n", "tile", "round_up", "mask", "finding"),
    [
        (10, 4, True, False, "Wrong: 2 spare elements"),
        (17, 8, True, True, "Right: the mask switches off 7"),
        (12, 4, False, False, "Right, because"),
        (1, 8, False, True, "Wrong: no program touches the last 1"),
    ],
)
def test_the_lanes_say_what_would_happen(n, tile, round_up, mask, finding):
    assert finding in first_kernel.draw_lanes(n, tile, round_up, mask).alt


def test_crossings_are_counted_from_the_run():
    x = torch.ones(64, 64)
    with coda.traffic() as traffic:
        (x + 1).sum(1)
    assert first_kernel.crossings(traffic, x).alt.startswith("2 launches, 3 full reads and writes")


def test_the_stand_in_has_finished_once_synchronised():
    gpu, x = first_kernel.StandInGpu(), torch.ones(2**20)
    gpu.scale(x, 2.0)
    gpu.scale(x, 3.0)
    gpu.synchronize()
    assert x.eq(6).all()
