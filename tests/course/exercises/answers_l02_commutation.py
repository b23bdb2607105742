"""Answers that learners give in lesson 02, and what each must be told."""

import sympy
import torch

acc, wsum, s, p, K = sympy.symbols("acc wsum s p K")

ANSWERS = [
    ("which-can-wait", ["peak", "padding", "embedding"], "passed"),
    ("which-can-wait", {"embedding", "padding"}, "peak_left_out"),
    ("which-can-wait", {"embedding", "peak"}, "padding_left_out"),
    ("which-can-wait", {"padding", "peak"}, "constant_left_out"),
    ("which-can-wait", {"embedding", "padding", "peak", "batch"}, "batch_let_in"),
    ("which-can-wait", {"embedding", "padding", "peak", "dropout"}, "dropout_let_in"),
    ("which-can-wait", {"embedding", "padding", "peak", "clip"}, "clip_let_in"),
    ("which-can-wait", {"embedding", "padding", "batch"}, "axes_swapped"),
    ("dequantise-late", lambda acc, a, w: torch.outer(a, w) * acc, "passed"),
    ("dequantise-late", lambda acc, a, w: acc * a[:, None] * w[:, None], "both_on_rows"),
    ("dequantise-late", lambda acc, a, w: acc * a * w, "both_on_columns"),
    ("dequantise-late", lambda acc, a, w: acc * a[None, :] * w[:, None], "scales_swapped"),
    ("dequantise-late", lambda acc, a, w: acc * a[:, None], "w_scale_dropped"),
    ("zero-point", s * acc - wsum * p * s, "passed"),
    ("zero-point", s * acc - s * p, "shift_commutes"),
    ("zero-point", s * acc - s * p * K, "weights_forgotten"),
    ("zero-point", s * acc - s * p * K * wsum, "counted_twice"),
    ("zero-point", acc * s - wsum * p, "correction_unscaled"),
    ("zero-point", s * acc + s * p * wsum, "wrong_sign"),
    ("late-squared-relu", lambda acc, r, b: torch.addmm(b, torch.diag(r * r), acc), "passed"),
    ("late-squared-relu", lambda acc, r, b: r.unsqueeze(1) * acc + b, "square_forgotten"),
    ("late-squared-relu", lambda acc, r, b: (r * r).unsqueeze(1) * (acc + b), "bias_scaled"),
    ("late-squared-relu", lambda acc, r, b: (r * r).unsqueeze(1) * acc, "bias_forgotten"),
    ("late-squared-relu", lambda acc, r, b: acc * r * r + b, "scale_on_columns"),
    ("late-squared-relu", lambda acc, r, b: (acc * r[:, None]).relu() ** 2 + b, "activated_twice"),
]
