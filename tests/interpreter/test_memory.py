"""Pointers that do not simply come from one argument."""

import pytest
import torch
import triton
import triton.language as tl

from coda_mini.interpreter.launch_trace import OutOfBounds, watch


@triton.jit
def negate_through_table(table, shift):
    pointers = tl.load(table + tl.arange(0, 2)).to(tl.pointer_type(tl.float32))[:, None] + tl.arange(0, 4) + shift
    tl.store(pointers, -tl.load(pointers))


def table_of(*tensors):
    return torch.tensor([x.data_ptr() for x in tensors], device=tensors[0].device)


def test_a_table_may_point_at_tensors_that_are_no_arguments(device):
    first, second = torch.ones(4, device=device), torch.arange(8.0, device=device)[4:]
    negate_through_table[(1,)](table_of(first, second), 0)
    assert first.tolist() == [-1] * 4 and second.tolist() == [-4, -5, -6, -7]


def test_tensors_in_a_table_are_bounds_checked_traced_and_checked_for_races():
    first, second = torch.ones(4), torch.ones(4)
    with pytest.raises(OutOfBounds, match="which is in no tensor"):
        negate_through_table[(1,)](table_of(first, second), 1)
    with pytest.raises(OutOfBounds, match="address 0x0,"):
        negate_through_table[(1,)](torch.zeros(2, dtype=torch.int64), 0)
    with watch() as seen:
        negate_through_table[(2,)](table_of(first, second), 0)
    stored = {seen[0].tensors[x.tensor].data_ptr() for x in seen[0].accesses if x.write}
    assert stored == {first.data_ptr(), second.data_ptr()} and seen[0].hazards[0].kind == "race"


@triton.jit
def concatenate(a, b, out, address, split):
    i = tl.arange(0, 8)
    tl.store(out + i, tl.load(tl.where(i < split, a + i, b + (i - split))))
    tl.store(address, (b + 1).to(tl.int64))


def test_one_tile_may_point_into_two_arguments_and_a_pointer_has_its_real_value(device):
    a, b, out = torch.ones(3, device=device), torch.arange(5.0, device=device), torch.zeros(8, device=device)
    address = torch.zeros(1, dtype=torch.int64, device=device)
    concatenate[(1,)](a, b, out, address, 3)
    assert out.tolist() == [1, 1, 1, 0, 1, 2, 3, 4] and address.item() == b.data_ptr() + 4


def test_each_argument_of_a_mixed_tile_keeps_its_own_bounds():
    with pytest.raises(OutOfBounds, match="read `b` at offset 5,"):
        concatenate[(1,)](torch.ones(3), torch.ones(5), torch.ones(8), torch.zeros(1, dtype=torch.int64), 2)


def test_a_reinterpreted_tensor_is_read_as_its_new_type(device):
    a, b = torch.full((3,), -1, dtype=torch.int8, device=device), torch.ones(5, dtype=torch.uint8, device=device)
    out, address = torch.zeros(8, device=device), torch.zeros(1, dtype=torch.int64, device=device)
    concatenate[(1,)](triton.reinterpret(a, tl.uint8), b, out, address, 3)
    assert out.tolist() == [255] * 3 + [1] * 5


def test_a_descriptor_adds_atomically_within_its_edges():
    @triton.jit
    def add_ones(out):
        tl.make_tensor_descriptor(out, [6], [1], [8]).atomic_add([0], tl.full((8,), 1.0, tl.float32))

    out = torch.zeros(8)
    with watch() as seen:
        add_ones[(3,)](out)
    assert out.tolist() == [3] * 6 + [0] * 2 and seen[0].hazards == []
