"""Answers that learners give in lesson 03, and what each must be told."""

import sympy
import torch

n_a, n_b, x_a, x_b, y_a, y_b, c_a, c_b = sympy.symbols("n_a n_b x_a x_b y_a y_b c_a c_b")
n = n_a + n_b
x, y = (n_a * x_a + n_b * x_b) / n, (n_a * y_a + n_b * y_b) / n
from_raw_sums = c_a + n_a * x_a * y_a + c_b + n_b * x_b * y_b - n * x * y


def winners(peaks, columns):
    return columns[peaks.argmax(0), torch.arange(peaks.shape[1])]


def average(scale, totals, weighted):
    return (scale * weighted).sum(0) / (scale * totals).sum(0)


def best(count):
    return lambda tile: tile.sort(descending=True).values[:, :count]


def gap(partials):
    ranked = torch.cat(list(partials), dim=1).sort().values
    return ranked[:, -1] - ranked[:, -2]


ANSWERS = [
    ("merge-argmax", lambda p, i, w: winners(p, i + w * torch.arange(len(p))[:, None]), "passed"),
    ("merge-argmax", lambda p, i, w: winners(p, i), "place_within_the_tile"),
    ("merge-argmax", lambda p, i, w: p.argmax(0), "tile_number"),
    ("merge-argmax", lambda p, i, w: winners(p, i) + p.argmax(0), "width_forgotten"),
    ("merge-argmax", lambda p, i, w: winners(p, i) + w, "wrong"),
    ("merge-covariance", from_raw_sums, "passed"),
    ("merge-covariance", c_a + c_b, "means_not_moved"),
    ("merge-covariance", c_a + c_b + n * (x_a - (x_a + x_b) / 2) * (y_a - (y_a + y_b) / 2), "equal_tiles_assumed"),
    ("merge-covariance", c_a + c_b + (x_a - x) * (y_a - y) + (x_b - x) * (y_b - y), "counts_forgotten"),
    ("merge-covariance", from_raw_sums / n, "divided_by_the_count"),
    ("merge-attention", lambda p, t, w: ((p + t.log()).softmax(0) * w / t).sum(0), "passed"),
    ("merge-attention", lambda p, t, w: average(1, t, w), "units_not_converted"),
    ("merge-attention", lambda p, t, w: (w / t).sum(0) / len(p), "tiles_averaged"),
    (
        "merge-attention",
        lambda p, t, w: w.sum(0) / (torch.exp(p - p.max(0).values) * t).sum(0),
        "only_totals_converted",
    ),
    ("merge-attention", lambda p, t, w: average(torch.exp(p), t, w), "overflow"),
    ("merge-attention", lambda p, t, w: average(torch.exp(p - p.max()), t, w), "one_peak_for_all_rows"),
    ("merge-attention", lambda p, t, w: average(torch.exp(p - p.max(0)), t, w), "raised"),
    ("top-two-margin", (best(3), gap), "passed"),
    ("top-two-margin", (best(1), gap), "one_winner_a_tile"),
    ("top-two-margin", (best(2), lambda p: winners(p[..., 0], p[..., 0] - p[..., 1])), "winning_tile_only"),
    ("top-two-margin", (best(2), lambda p: p[..., 0].amax(0) - p[..., 1].amax(0)), "seconds_only"),
    ("top-two-margin", (lambda tile: tile, gap), "partial_too_large"),
    ("top-two-margin", (lambda tile: tile.topk(2), gap), "wrong_form"),
    ("top-two-margin", gap, "wrong_form"),
]
