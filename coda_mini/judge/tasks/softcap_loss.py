"""Gemma 2's head: a last RMSNorm, logits that a tanh keeps within ±CAP, and each token's cross-entropy."""

import torch
import torch.nn.functional as F

CAP, EPS = 30.0, 1e-6
TIMED = {"rows": 4096, "width": 2048, "words": 32768}


def make_inputs(rows, width=80, words=272):
    x, gamma = torch.randn(rows, width), 1 + 0.5 * torch.randn(width)
    w_head = torch.randn(words, width) * 10 / width**0.5  # logits large enough for the cap to matter
    return x.bfloat16(), gamma.bfloat16(), w_head.bfloat16(), torch.randint(words, (rows,))


def reference(x, gamma, w_head, target):
    logits = F.linear(F.rms_norm(x, gamma.shape, gamma, EPS), w_head).float()
    return F.cross_entropy(CAP * torch.tanh(logits / CAP), target, reduction="none")


CHAIN = """
sumsq = row_sum(x * x)
rstd = torch.rsqrt(sumsq / len(gamma) + EPS)
normed = x * rstd
h = normed * gamma
logits = h @ w_head.T
capped = CAP * coda.tanh(logits * (1 / CAP))
lse = row_logsumexp(capped)
picked = row_sum(coda.where(column == target, capped, 0.0))
loss = lse - picked
return loss
"""
