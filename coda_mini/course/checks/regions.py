"""A set of a tensor's elements, in the notation of slices."""

import torch
from torch import Tensor


def describe_region(name: str, chosen: Tensor) -> str:
    """Such as "x[2, 0:16]", for a boolean tensor of x's shape that is true somewhere."""
    if chosen.all():
        return f"all of {name}"
    places = chosen.nonzero()
    along = [axis.unique() for axis in places.T]
    slices = [_as_slice(indices, size) for indices, size in zip(along, chosen.shape, strict=True)]
    is_box = len(places) == torch.tensor([len(indices) for indices in along]).prod()
    if is_box and all(slices):
        return f"{name}[{', '.join(slices)}]"
    first, last = (f"{name}{places[end].tolist()}" for end in (0, -1))
    in_reading_order = chosen.flatten().nonzero()
    if in_reading_order[-1] - in_reading_order[0] + 1 == len(places):
        return f"the {len(places):,} elements from {first} to {last}"
    if len(places) <= 4:
        return ", ".join(f"{name}{place.tolist()}" for place in places)
    bounds = ", ".join(f"{int(indices[0])}:{int(indices[-1]) + 1}" for indices in along)
    return f"{len(places):,} elements within {name}[{bounds}]"


def _as_slice(indices: Tensor, size: int) -> str:
    """Sorted indices as one slice, or "" if their steps differ."""
    if len(indices) == 1:
        return str(int(indices[0]))
    if len(indices) == size:
        return ":"
    steps = indices.diff().unique().tolist()
    if len(steps) > 1:
        return ""
    return f"{int(indices[0])}:{int(indices[-1]) + 1}" + ("" if steps == [1] else f":{steps[0]}")
