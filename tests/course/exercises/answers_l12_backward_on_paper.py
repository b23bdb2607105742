import sympy
import torch

g, x, x_hat, r, s, d = sympy.symbols("g x x_hat r s d")


def capped(statistic):
    def capped_backward(z, dy, bias, cap):
        dz = dy / torch.cosh(z / cap) ** 2
        return dz, statistic(z=z, y=cap * torch.tanh(z / cap), dz=dz, dy=dy, bias=bias).sum(-1)

    return capped_backward


def dots(a, b):
    return torch.einsum("qn,qn->q", a, b)


ANSWERS = [
    ("mean-abs-backward", g * r - r * s * x_hat / (d * abs(x_hat)), "passed"),
    ("mean-abs-backward", g * r, "constant_scale"),
    ("mean-abs-backward", r * (g - x_hat * s / d), "slope_of_a_square"),
    ("mean-abs-backward", r * (g - sympy.sign(x) * s), "whole_share"),
    ("mean-abs-backward", g * r - r**2 * sympy.sign(x) * s / d, "extra_scale"),
    ("capped-statistic", capped(lambda z, dz, bias, **_: z * dz - bias * dz), "passed"),
    ("capped-statistic", capped(lambda y, dy, **_: y * dy), "after_the_cap"),
    ("capped-statistic", capped(lambda z, dz, **_: z * dz), "bias_left_in"),
    ("capped-statistic", capped(lambda z, dy, bias, **_: (z - bias) * dy), "gradient_of_another"),
    ("attention-tile-backward", lambda p, v, o, do: p * (v @ do.T - dots(o, do)).T, "passed"),
    ("attention-tile-backward", lambda p, v, o, do: p * (v @ do.T - dots(p @ v, do)).T, "summed_over_the_tile"),
    ("attention-tile-backward", lambda p, v, o, do: p * (do @ v - dots(o, do)[:, None]), "not_transposed"),
    ("attention-tile-backward", lambda p, v, o, do: p * (do @ v.T - dots(o, do)), "sum_laid_flat"),
    ("gamma-from-weights", lambda w, dw, gamma: (w.T @ (dw / gamma)).diagonal(), "passed"),
    ("gamma-from-weights", lambda w, dw, gamma: (w.T @ dw).diagonal(), "times_gamma"),
    ("gamma-from-weights", lambda w, dw, gamma: dots(w, dw) / gamma, "along_the_rows"),
]
