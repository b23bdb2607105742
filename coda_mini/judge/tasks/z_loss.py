"""PaLM's loss: each token's cross-entropy, and a penalty that keeps the log of the softmax's denominator near 0.

The two come back apart, as training logs them. Added together, rounding would hide a missing penalty.
"""

import torch
import torch.nn.functional as F

Z_WEIGHT = 1e-4
TIMED = {"rows": 4096, "width": 2048, "words": 32768}


def make_inputs(rows, width=80, words=272):
    h, w_head = torch.randn(rows, width), torch.randn(words, width) * 2
    return h.bfloat16(), w_head.bfloat16(), torch.randint(words, (rows,))


def reference(h, w_head, target):
    logits = F.linear(h, w_head).float() * h.shape[-1] ** -0.5  # PaLM scales them, as its head is also its embedding
    return F.cross_entropy(logits, target, reduction="none"), Z_WEIGHT * logits.logsumexp(-1) ** 2


CHAIN = """
scale = h.shape[-1] ** -0.5
scores = h @ w_head.T
logits = scores * scale
lse = row_logsumexp(logits)
picked = row_sum(coda.where(column == target, logits, 0.0))
loss = lse - picked
penalty = Z_WEIGHT * lse**2
return loss, penalty
"""
