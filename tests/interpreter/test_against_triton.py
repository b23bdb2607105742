"""Our interpreter, and a GPU if there is one, give what Triton's own interpreter gives."""

import os
import subprocess
import sys

import pytest
import torch

from coda_mini.interpreter.launch_trace import watch
from tests.interpreter import random_kernels


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 100), marks=pytest.mark.slow)], ids=str)
def test_random_kernels_agree_and_have_no_hazards(seeds, device, tmp_path):
    command = [sys.executable, random_kernels.__file__, tmp_path, str(seeds.start), str(seeds.stop)]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    expected = torch.load(tmp_path / "results.pt")
    for seed in seeds:
        with watch() as seen:
            results = random_kernels.run(seed, tmp_path, device)
        source = random_kernels.source_of(seed)
        torch.testing.assert_close(results, expected[seed], rtol=1e-4, atol=1e-4, msg=lambda x, s=source: f"{x}\n{s}")
        assert seen[0].hazards == [], source
