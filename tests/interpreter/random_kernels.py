"""Seeded random kernels. Run as a script, this saves their results, and never imports coda_mini.

Conditions come only from integers, so that rounding cannot flip one, and floats stay near 1, so that errors stay small.
"""

import importlib.util
import random
import sys
from pathlib import Path

import torch

KERNEL = """
import triton
import triton.language as tl

@triton.jit
def add(a, b):
    return a + b

@triton.jit
def kernel(floats, integers, float_out, integer_out, rows, steps: tl.constexpr):
    row, col = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    at, inside = row * 16 + col, row < rows
    x0, i0 = tl.load(floats + at, inside, 0.5), tl.load(integers + at, inside, 3)
{}
    tl.store(float_out + at, {}, inside)
    tl.atomic_add(integer_out + at % 64, {}, inside)
"""
FLOATS = [
    "{x} * {y} - {x} / (2 + tl.abs({y}))",
    "tl.where({i} < {j}, {x}, -{y})",
    "tl.where(({i} > 0) & (col != 3) | ({j} == 1), {x}, 0.25)",
    "tl.sin({x}) + tl.cos({y}) * tl.exp(-tl.abs({x}))",
    "tl.sigmoid({x}) + tl.erf({y}) - tl.log(1 + {x} * {x}) * tl.rsqrt(1 + {y} * {y})",
    "tl.fma({x}, {y}, tl.clamp({x}, -0.5, 0.75))",
    "tl.maximum({x}, {y}) - tl.minimum({y}, 0.1)",
    "{x} - tl.sum({y}, {axis}, keep_dims=True) / 16",
    "{x} - tl.max({y}, {axis}, keep_dims=True) + tl.min({x})",
    "tl.cumsum({x}, {axis}, reverse={flag}) / 8",
    "tl.dot({x}, tl.trans({y}), input_precision='ieee') / 16",
    "tl.dot(({i} % 8).to(tl.float16), ({j} % 8).to(tl.float16), {x}) / 64",
    "({x}.to(tl.float64) * 0.3 + {i} / 64).to(tl.float32)",
    "tl.reshape(tl.permute(tl.reshape({x}, (4, 4, 16)), (2, 0, 1)), (16, 16))",
    "tl.split(tl.join({x}, {y}))[{axis}]",
    "tl.gather({x}, tl.abs({i}) % 16, {axis})",
    "tl.load(floats + tl.abs({i}), {j} > 0, {x})",
    "tl.rand(steps, at) * {x}",
]
INTEGERS = [
    "({i} * {j} + col) % 50",
    "{i} // (tl.abs({j}) % 5 + 1) + {j} % -7",
    "(({i} << 2) ^ ({j} >> 1) & ~{i}) % 100",
    "({i} * 9).to(tl.int8).to(tl.int32)",
    "({i}.to(tl.uint8) // 3).to(tl.int32)",
    "(({i}.to(tl.int64) << 33) % 97).to(tl.int32)",
    "({i} * 0.25).to(tl.int32) + ({j} >= {i})",
    "tl.cdiv(tl.abs({i}), 3) - tl.minimum({i}, {j}) // 2",
    "({i} + tl.sum({j} > 0, {axis}, keep_dims=True).to(tl.int32)) % 60",
    "{i} // 2 + tl.argmax({j}, {axis}, keep_dims=True) - tl.argmin({i}, {axis}, keep_dims=True)",
    "({i} + tl.reduce(tl.max({j}, {axis}), 0, add)) % 70",
    "({i} + tl.associative_scan(tl.min({j}, 0), 0, add, {flag})[None, :]) % 70",
]
STATEMENTS = [
    "for k in range(1, steps, 2):\n        {x} = {x} * 0.5 + k / 8",
    "for k in tl.static_range(2):\n        {i} = ({i} + k) % 40",
    "if tl.sum({i}) % 2 == 0 and steps > 1:\n        {x} = -{x}",
    "while tl.max({i}) > 9:\n        {i} = {i} // 2",
]


def source_of(seed):
    draw, floats, integers, lines = random.Random(seed), ["x0"], ["i0"], []
    for step in range(1, 11):
        names = {"axis": draw.randrange(2), "flag": draw.random() < 0.5}
        names |= {"x": floats[-1], "y": draw.choice(floats), "i": integers[-1], "j": draw.choice(integers)}
        forms = draw.choice([FLOATS, FLOATS, INTEGERS, INTEGERS, STATEMENTS])
        line = draw.choice(forms).format(**names)
        if forms is not STATEMENTS:
            known = floats if forms is FLOATS else integers
            known.append(f"{known[0][0]}{step}")
            line = f"{known[-1]} = {line}"
        lines.append(f"    {line}")
    return KERNEL.format("\n".join(lines), floats[-1], integers[-1])


def run(seed, folder, device="cpu"):
    path = Path(folder, f"kernel_{seed}.py")
    path.write_text(source_of(seed))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    generator, rows = torch.Generator().manual_seed(seed), 17 + seed % 16
    floats, integers = torch.rand(512, generator=generator) * 2 - 1, torch.randint(-40, 40, (512,), generator=generator)
    outputs = torch.zeros(512, device=device), torch.zeros(64, dtype=torch.int32, device=device)
    module.kernel[(2,)](floats.to(device), integers.int().to(device), *outputs, rows, 2 + seed % 5)
    return [x.cpu() for x in outputs]


if __name__ == "__main__":
    folder, first, last = sys.argv[1:]
    results = {seed: run(seed, folder) for seed in range(int(first), int(last))}
    assert "coda_mini" not in sys.modules
    torch.save(results, Path(folder, "results.pt"))
