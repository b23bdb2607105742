import pytest
import torch

from coda_mini.interpreter.launch_trace import OutOfBounds

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def unmasked_copy(x_ptr, out_ptr, TILE: tl.constexpr):
    offsets = tl.arange(0, TILE)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets))


def test_a_notebook_shows_the_message_first_and_then_only_the_users_lines():
    with pytest.raises(OutOfBounds) as caught:
        unmasked_copy[(1,)](torch.zeros(5), torch.zeros(5), 8)
    message, kernel, launch = caught.value._render_traceback_()
    assert message.split() == f"OutOfBounds: {caught.value}".split()
    assert "In `unmasked_copy`, line 13:\n    tl.store(out_ptr + offsets" in kernel
    assert "unmasked_copy[(1,)]" in launch
