"""One expert of gpt-oss: a SwiGLU with biases and clamps, whose result is weighted by the router's score."""

import torch
import torch.nn.functional as F

LIMIT, ALPHA = 7.0, 1.702
TIMED = {"rows": 8192, "width": 2880}


def make_inputs(rows, width=80):
    x, score = torch.randn(rows, width), torch.rand(rows)
    w_gate_up = torch.randn(2 * width, width) * 5 / width**0.5  # rows alternate gate, up; large enough to be clamped
    w_down = torch.randn(width, width) * 0.1 / width**0.5
    b_gate_up, b_down = torch.randn(2 * width), torch.randn(width)
    return tuple(t.bfloat16() for t in (x, w_gate_up, b_gate_up, w_down, b_down, score))


def reference(x, w_gate_up, b_gate_up, w_down, b_down, score):
    # Two products, because strided columns would slow torch.compile.
    gate, up = (F.linear(x, w_gate_up[half::2]) + b_gate_up[half::2] for half in (0, 1))
    gate, up = gate.clamp(max=LIMIT), up.clamp(-LIMIT, LIMIT)
    return F.linear((up + 1) * gate * torch.sigmoid(ALPHA * gate), w_down, b_down) * score[:, None]


CHAIN = """
product = x @ w_gate_up.T
z = product + b_gate_up
gate = coda.minimum(even(z), LIMIT)
up = coda.maximum(coda.minimum(odd(z), LIMIT), -LIMIT)
h = (up + 1) * gate * coda.sigmoid(ALPHA * gate)
down = h @ w_down.T
y = (down + b_down) * score
return y
"""
