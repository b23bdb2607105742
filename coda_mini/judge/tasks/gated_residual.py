"""A highway gate between two GEMMs: it mixes a branch into the residual, before an RMSNorm and the next projection."""

import torch
import torch.nn.functional as F

EPS = 1e-6
TIMED = {"rows": 16384, "width": 2048}


def make_inputs(rows, width=144):
    a, gate, residual = (torch.randn(rows, width) for _ in range(3))
    w_out, w_up = (torch.randn(width, width) / width**0.5 for _ in range(2))
    gamma = 1 + 0.5 * torch.randn(width)
    return tuple(x.bfloat16() for x in (a, w_out, gate, residual, gamma, w_up))


def reference(a, w_out, gate, residual, gamma, w_up):
    opening = torch.sigmoid(gate)
    x = opening * F.linear(a, w_out) + (1 - opening) * residual
    return x, F.linear(F.rms_norm(x, gamma.shape, gamma, EPS), w_up)


CHAIN = """
branch = a @ w_out.T
x = residual + coda.sigmoid(gate) * (branch - residual)
sumsq = row_sum(x * x)
rstd = torch.rsqrt(sumsq / len(gamma) + EPS)
normed = x * rstd
h = normed * gamma
y = h @ w_up.T
return x, y
"""
