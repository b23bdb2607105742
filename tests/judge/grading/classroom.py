"""Notebooks for lesson 02, as students hand them in."""

import csv
import json
import zipfile

import pytest

from coda_mini.judge.sandbox.bubblewrap import why_unavailable
from tests.sample_course import cell, notebook

LESSON = "02_scale_commutation"
FILE = f"{LESSON}.ipynb"
POINTS = {"which-can-wait": 2, "dequantise-late": 2, "zero-point": 3, "late-squared-relu": 3}
NAMES = dict(zip(["can_wait", "dequantise", "shifted", "finish_feed_forward"], POINTS, strict=True))
IMPORTS = "import sympy\nimport torch\n\nimport coda_mini as coda"
RIGHT = {
    "can_wait": 'can_wait = {"embedding", "padding", "peak"}',
    "dequantise": "def dequantise(acc, a_scale, w_scale):\n    return acc * torch.outer(a_scale, w_scale)",
    "shifted": 'acc, wsum, s, p, K = sympy.symbols("acc wsum s p K")\n\nshifted = s * acc - s * p * wsum',
    "finish_feed_forward": "def finish_feed_forward(acc, rstd, bias):\n    return acc * rstd[:, None] ** 2 + bias",
}
BLANK = {
    "can_wait": "can_wait = ...  # YOUR CODE HERE",
    "dequantise": "def dequantise(acc, a_scale, w_scale):\n    ...  # YOUR CODE HERE",
    "shifted": "shifted = ...  # YOUR CODE HERE",
    "finish_feed_forward": "def finish_feed_forward(acc, rstd, bias):\n    ...  # YOUR CODE HERE",
}

needs_sandbox = pytest.mark.skipif(why_unavailable() is not None, reason="needs a working bubblewrap")


def dequantise(*lines):
    return "def dequantise(acc, a_scale, w_scale):\n" + "\n".join(f"    {line}" for line in lines)


def finish(*lines):
    return "def finish_feed_forward(acc, rstd, bias):\n" + "\n".join(f"    {line}" for line in lines)


def answered(imports=IMPORTS, checks=True, **answers):
    """Right answers, but for those given."""
    cells = [cell("# Größe: γ", kind="markdown"), cell(imports)]
    for name, source in (RIGHT | answers).items():
        cells += [cell(source, "answer"), *[cell(f'coda.check("{NAMES[name]}", {name})', "check")] * checks]
    return notebook(*cells)


def as_bytes(content):
    return content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()


def hand_in(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def zip_of(target, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(target, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(content))
    return target


def expected_csv(statuses):
    """grades.csv, from each student's four statuses."""
    rows = [
        f"{student},{id},{status},{points * (status == 'passed')},{points}\n"
        for student, four in statuses.items()
        for (id, points), status in zip(POINTS.items(), four.split(), strict=True)
    ]
    return "".join(["student,exercise,status,points,max_points\n", *rows])


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}
