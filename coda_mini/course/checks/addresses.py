"""Compares the addresses that a kernel's programs touched with those that the specification depends on."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_leaves_with_path

from coda_mini.course.checks.answer_run import seeded
from coda_mini.course.checks.call_arguments import call_by_name
from coda_mini.course.checks.case_run import Trial
from coda_mini.course.checks.regions import describe_region
from coda_mini.course.checks.reruns import changes_from
from coda_mini.course.checks.unwritten_outputs import unwritten
from coda_mini.course.checks.verdict import Finding
from coda_mini.interpreter.launch_trace import Launch, Program

PROGRAMS_SHOWN = 3


def explain_addresses(trial: Trial) -> Finding | None:
    """Where the answer's one kernel touched the wrong addresses, if it did."""
    label = trial.wrong_part
    if label is None or len(trial.run.launches) != 1 or trial.run.launches[0].epilogue:
        return None
    [launch], output = trial.run.launches, trial.got[label]
    stores = _touched(launch, output, write=True)
    if not stores:
        return None
    outputs = ("out", *re.findall(r"\w+", label))
    if unwritten(output).any():
        return Finding("unwritten", _explain_stores(launch, label, stores, unwritten(output)), outputs)
    wrong = trial.comparison(label).wrong
    for program in [program for program, stored in stores.items() if (stored & wrong).any()][:PROGRAMS_SHOWN]:
        partners = {other: stored for other, stored in stores.items() if (stored & stores[program]).any()}
        # With atomics there is no race, and partners share the work of an element.
        if len(partners) > 1 and any(hazard.kind == "race" for hazard in launch.hazards):
            return Finding("race", _explain_stores(launch, label, partners, None), outputs)
        if faults := dict(_wrong_loads(trial, launch, label, stores[program], list(partners))):
            stored = f"Program {_name(launch, program)} stored {describe_region(label, stores[program])}."
            return Finding("wrong_address", " ".join([stored, *list(faults.values())[:2]]), (*faults, *outputs))
    return None


def _explain_stores(launch: Launch, label: str, stores: dict[Program, Tensor], missed: Tensor | None) -> str:
    shown = list(stores.items())[:PROGRAMS_SHOWN]
    wrote = "; ".join(f"program {_name(launch, program)} wrote {describe_region(label, to)}" for program, to in shown)
    more = "; and so on" if len(stores) > len(shown) else ""
    fault = "Each element should have one writer" if missed is None else f"None wrote {describe_region(label, missed)}"
    return f"In a grid of {launch.grid}, {wrote}{more}. {fault}."


def _wrong_loads(
    trial: Trial, launch: Launch, label: str, stored: Tensor, programs: list[Program]
) -> Iterator[tuple[str, str]]:
    """Each input that these programs read wrongly, and how."""
    for name, needed in _needed_for(trial, label, stored).items():
        given = trial.run.inputs[name]
        if not any(_is_same_memory(given, tensor) for tensor in launch.tensors.values()):
            continue
        loads = _touched(launch, given, write=False)
        read = torch.zeros_like(needed)
        for program in programs:
            read |= loads.get(program, False)
        if not read.any():
            yield name, f"That depends on {describe_region(name, needed)}, but it read nothing of {name}."
        elif (needed & ~read).any():
            should, did = describe_region(name, needed), describe_region(name, read)
            yield name, f"For that it should have read {should}, and it read {did}."
        elif (read & ~needed).any() and _leaks(trial, name, read & ~needed, label, stored):
            should, extra = describe_region(name, needed), describe_region(name, read & ~needed)
            yield name, f"That should depend on {should} alone, but it also read and used {extra}."


def _needed_for(trial: Trial, label: str, stored: Tensor) -> dict[str, Tensor]:
    """The elements of each float input on which these elements of the specification depend, by its gradient."""
    floats = {
        name: value.to(torch.float64, copy=True).requires_grad_()
        for name, value in trial.inputs.items()
        if isinstance(value, Tensor) and value.is_floating_point() and not value.requires_grad
    }
    with seeded(trial.seed):
        result = call_by_name(trial.exercise.specification, {**trial.case, **trial.inputs, **floats})
    values = {trial.label + keystr(path): part for path, part in tree_leaves_with_path(result)}[label][stored]
    if not values.requires_grad:
        return {}
    weights = torch.linspace(1, 2, len(values), dtype=values.dtype).sqrt()  # unequal, so that gradients do not cancel
    gradients = torch.autograd.grad(values @ weights, list(floats.values()), allow_unused=True)
    found = {name: gradient != 0 for name, gradient in zip(floats, gradients, strict=True) if gradient is not None}
    return {name: needed for name, needed in found.items() if needed.any()}


def _leaks(trial: Trial, name: str, extra: Tensor, label: str, stored: Tensor) -> bool:
    """Whether these elements, which a kernel may harmlessly read and then discard, reached what was stored."""
    value = trial.inputs[name]
    yours, right = changes_from(trial, {**trial.inputs, name: torch.where(extra, 2 * value + 3, value)}, label)
    return bool(yours[stored].any() and not right[stored].any())


def _touched(launch: Launch, tensor: Tensor, write: bool) -> dict[Program, Tensor]:
    """For each program that loaded from or stored to `tensor`, which of its elements."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    places = torch.arange(size).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    arguments, offsets = launch.tensors, defaultdict(list)
    for access in launch.accesses or ():
        argument = arguments.get(access.tensor)
        if access.write == write and argument is not None and _is_same_memory(argument, tensor):
            offsets[access.program].append(access.offsets + argument.storage_offset())
    return {program: torch.isin(places, torch.from_numpy(np.concatenate(parts))) for program, parts in offsets.items()}


def _is_same_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def _name(launch: Launch, program: Program) -> str:
    return str(program[0] if len(launch.grid) == 1 else program[: len(launch.grid)])
