"""In bf16, our error against fp64 is at most 1.1 times eager PyTorch's. Run with -s to see the ratios."""

import statistics

import pytest
import torch
import torch.nn.functional as F

import coda_mini as coda
from coda_mini.nn.model import Architecture, Block
from tests.epilogue_cases import CASES, expected, make_case
from tests.nn.expressions import OPERATIONS, differentiate, make_arguments
from tests.numerics import error, randn

BF16 = torch.bfloat16


def with_outliers(x):
    """As in a trained model: a few channels are large in every token, and keep their sign."""
    x = x.clone()
    x[..., 3::61] = 10 * x[..., 3::61] + 30
    return x


def assert_no_worse_than_eager(label, run):
    """`run(seed)` gives our tensors, eager's and the exact ones."""
    errors = [
        [(error(ours, exact), error(eager, exact)) for ours, eager, exact in zip(*run(seed), strict=True)]
        for seed in range(5)
    ]
    medians = [[statistics.median(side) for side in zip(*tensor, strict=True)] for tensor in zip(*errors, strict=True)]
    ratios = [ours / max(eager, 1e-6) for ours, eager in medians]  # below 1e-6 both are fp32's own noise
    print(f"\naccuracy {label}: worst {max(ratios):.2f} of", *(f"{ratio:.2f}" for ratio in ratios))
    assert all(ratio <= 1.1 for ratio in ratios), ratios


@pytest.mark.parametrize("name", CASES)
def test_each_kernel(name, device):
    """Eager is flattered: its epilogue is exact, and only what it stores is rounded."""

    def run(seed):
        torch.manual_seed(seed)
        epilogue, a, w, inputs = make_case(name, *((32, 128, 64) if device == "cpu" else (1024, 1024, 1024)), device)
        a = a if name == "loss-backward" else with_outliers(a)
        results = [
            coda.gemm(a, w, epilogue, **inputs),
            *(expected(name, acc, inputs) for acc in (a @ w.T, a.double() @ w.double().T)),
        ]
        ours, eager, exact = (x if isinstance(x, tuple) else (x,) for x in results)
        if "residual" in name:  # it stores x, and goes on from that
            eager = expected(name, eager[0].to(BF16), inputs | {"residual": 0.0, "bias": 0.0})
        if name == "loss-saving":
            eager = expected(name, eager[0].to(BF16), {"target": inputs["target"]})
        return ours, [x.to(like.dtype) for x, like in zip(eager, ours, strict=True)], exact

    assert_no_worse_than_eager(name, run)


@pytest.mark.parametrize(
    ("name", "offset"),
    [("swiglu", 0), ("rms", 0), ("layer", 0), ("layer", 50), ("loss-mean", 0), ("loss-none", 0)],
)
def test_each_function(name, offset, device):
    ours, theirs, _ = OPERATIONS[name]

    def run(seed):
        size = {"lead": (64,), "d": 128, "n": 128} if device == "cpu" else {"lead": (2048,), "d": 1024, "n": 2048}
        arguments = make_arguments(name, device, BF16, seed=seed, **size)
        large = "residual" if "residual" in arguments else "x"
        arguments[large] = with_outliers(arguments[large]) + offset
        return (
            differentiate(ours, arguments),
            differentiate(theirs, arguments),
            differentiate(theirs, arguments, wide=True),
        )

    assert_no_worse_than_eager(f"{name} with a mean of {offset}", run)


def test_the_loss_when_the_model_is_confident(device):
    ours, theirs, _ = OPERATIONS["loss-mean"]

    def run(seed):
        arguments = make_arguments("loss-mean", device, BF16, (64,), 128, 128, seed)
        arguments["x"] = 12 * arguments["weight"][arguments["target"]]
        return (
            differentiate(ours, arguments),
            differentiate(theirs, arguments),
            differentiate(theirs, arguments, wide=True),
        )

    assert_no_worse_than_eager("confident loss", run)


def eager_block(arch, angles, attention, x, **p):
    def norm(x, name):
        if arch.gpt2:
            return F.layer_norm(x, (arch.d,), p[f"{name}.weight"], p[f"{name}.bias"], arch.eps)
        return F.rms_norm(x, (arch.d,), p[f"{name}.weight"], arch.eps)

    def linear(x, name):
        return F.linear(x, p[f"{name}.weight"], p.get(f"{name}.bias"))

    def turn(y):
        u, v = y.unflatten(-1, (-1, arch.head_size // 2, 2)).unbind(-1)
        cos, sin = angles[0][angles[1]].to(y.dtype).unflatten(-1, (1, -1, 2)).unbind(-1)
        return torch.stack([u * cos - v * sin, v * cos + u * sin], -1).flatten(-3)

    x = x + linear(attention, "out")
    z = linear(norm(x, "mlp_norm"), "up")
    x = x + linear(F.gelu(z, approximate="tanh") if arch.gpt2 else F.silu(z[..., 0::2]) * z[..., 1::2], "down")
    q, k, v = linear(norm(x, "next_norm"), "qkv").split(arch.qkv_widths, -1)
    return (q, k, v, x) if arch.gpt2 else (turn(q), turn(k), v, x)


@pytest.mark.parametrize("gpt2", [False, True])
def test_the_block(gpt2, device):
    tokens, d = (64, 128) if device == "cpu" else (2048, 1024)
    biases = dict.fromkeys(["gpt2", "qkv_bias", "out_bias", "mlp_bias"], gpt2)
    arch = Architecture(0, d, 2 * d, 1, d // 32, d // 64, 32, **biases)

    def run(seed):
        torch.manual_seed(seed)
        block, turns = Block(arch).to(device, BF16), randn(tokens, 16, device=device, scale=3)
        table = torch.stack([turns.cos(), turns.sin()], -1).flatten(1).to(BF16)
        angles = None if gpt2 else (table, torch.arange(tokens, device=device))
        arguments = {k: x + torch.randn_like(x) * 0.2 * (x.ndim == 1) for k, x in block.state_dict().items()}
        attention, x = randn(2, tokens, d, device=device, dtype=BF16)
        arguments |= {"attention": attention, "x": with_outliers(x)}

        def ours(attention, x, **parameters):
            return torch.func.functional_call(block, parameters, (attention, x, angles))

        def theirs(**tensors):
            return eager_block(arch, angles, **tensors)

        return (
            differentiate(ours, arguments),
            differentiate(theirs, arguments),
            differentiate(theirs, arguments, wide=True),
        )

    assert_no_worse_than_eager("GPT-2 block" if gpt2 else "Llama block", run)
