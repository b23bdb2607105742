"""The feed-forward layer of BitNet b1.58, unquantised: a squared-ReLU gate, then an RMSNorm inside the layer."""

import torch
import torch.nn.functional as F

EPS = 1e-5
TIMED = {"rows": 8192, "width": 2560, "hidden": 6912}


def make_inputs(rows, width=48, hidden=80):
    x, residual = torch.randn(rows, width), torch.randn(rows, width)
    w_gate_up = torch.randn(2 * hidden, width) / width**0.5  # rows alternate gate, up
    gamma, w_down = 1 + 0.5 * torch.randn(hidden), torch.randn(width, hidden) / hidden**0.5
    return tuple(t.bfloat16() for t in (x, w_gate_up, gamma, w_down, residual))


def reference(x, w_gate_up, gamma, w_down, residual):
    gate, up = (F.linear(x, w_gate_up[half::2]) for half in (0, 1))  # strided columns would slow torch.compile
    hidden = F.relu(gate).square() * up
    return residual + F.linear(F.rms_norm(hidden, gamma.shape, gamma, EPS), w_down)


CHAIN = """
z = x @ w_gate_up.T
hidden = coda.relu(even(z)) ** 2 * odd(z)
sumsq = row_sum(hidden * hidden)
rstd = torch.rsqrt(sumsq / len(gamma) + EPS)
normed = hidden * rstd
h = normed * gamma
branch = h @ w_down.T
y = residual + branch
return y
"""
