"""Cross-entropy that never holds all the logits, with or without a norm before the last GEMM.

The loss alone needs no logits. The gradients do, so they are formed a chunk of tokens at a time.
For `mean` and `sum` that happens during the forward pass, since they are known up to one factor:
this saves the GEMM that would recompute the logits. For `none` the backward pass recomputes them.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from coda_mini import epilogues
from coda_mini.nn import logit_gradient
from coda_mini.nn.autograd import Grads, autocast, needs_grad, refuse_double_backward
from coda_mini.nn.norm import Norm, NormState, SavedNorm, column_terms, norm_backward, present, row_terms, save_norm
from coda_mini.runtime.api import gemm
from coda_mini.runtime.arguments import as_rows
from coda_mini.runtime.tracing_guard import needs_operator

CHUNK_BYTES = 2**29  # of logits, at most, for the loss alone
FP16_GAIN = 1024.0  # lifts small probabilities clear of fp16's underflow; divided out in fp32


class Head(NamedTuple):
    """What the loop over chunks reads."""

    h: Tensor  # [..., d]
    w: Tensor  # [vocab_size, d]
    target: Tensor  # [...]
    counted: Tensor  # [...]: False where the target is ignored
    rstd: Tensor | None = None  # with a norm, the epilogue's terms for each row
    mean: Tensor | None = None
    w_gamma: Tensor | None = None  # and for each column
    bias: Tensor | None = None


Tensors = list[Tensor | None]  # a Head, and then a SavedNorm if there is a norm: an operator takes only flat lists


def cross_entropy(
    x: Tensor | NormState,
    norm: Norm | None,
    w: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The loss of logits x Wᵀ, or norm(x) Wᵀ if x is a NormState, in fp32."""
    w = autocast(w)
    h = x.h if isinstance(x, NormState) else autocast(x)
    _check_target(target, h, reduction)
    source, gamma, beta = (x.x, norm.gamma, norm.beta) if isinstance(x, NormState) and norm else (h, None, None)
    wanted = needs_grad(source, gamma, beta), needs_grad(w)
    rest = x[1:] if isinstance(x, NormState) else None
    return CrossEntropy.apply(source, gamma, beta, w, target, rest, norm, ignore_index, reduction, wanted)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor | None,
        beta: Tensor | None,
        w: Tensor,
        target: Tensor,
        rest: tuple[Any, ...] | None,
        norm: Norm | None,
        ignore_index: int,
        reduction: str,
        wanted: tuple[bool, bool],
    ) -> Tensor:
        counted = target != ignore_index
        tensors = [*Head(x, w, target, counted)]
        if rest is not None and norm is not None:
            state = NormState(x, *rest)
            w_gamma, bias = column_terms(norm, w, None)
            head = Head(state.h, w, target, counted, w_gamma=w_gamma, bias=bias, **row_terms(state))
            tensors = [*head, *save_norm(state, norm)]
        ctx.wanted, ctx.reduction = wanted, reduction
        ctx.shape, ctx.dtypes = x.shape, (x.dtype, w.dtype)

        if reduction == "none":
            ctx.save_for_backward(*tensors)
            return _run(tensors, None, False, False)[0].view(target.shape).clone()
        gain = FP16_GAIN if w.dtype == torch.float16 else 1.0
        losses, *grads = _run(tensors, counted * gain if any(wanted) else None, *wanted)
        count = counted.sum() if reduction == "mean" else losses.new_ones(())
        ctx.save_for_backward(gain * count.clamp_min(1), *grads)  # with nothing counted, the gradients are 0
        return losses.sum() / count

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> Grads:
        refuse_double_backward()
        if ctx.reduction == "none":
            factor, (_, dx, dw, d_gamma, d_beta) = 1.0, _run(list(ctx.saved_tensors), d_loss, *ctx.wanted)
        else:
            divisor, dx, dw, d_gamma, d_beta = ctx.saved_tensors
            factor = d_loss / divisor
        # One pass scales and rounds. In PyTorch that would take a second fp32 copy of the weight's gradient.
        scaled = epilogues.scale_rows.apply
        return (
            scaled(dx, rstd=factor, out=ctx.dtypes[0]).view(ctx.shape) if ctx.wanted[0] else None,
            d_gamma * factor if ctx.needs_input_grad[1] else None,
            d_beta * factor if ctx.needs_input_grad[2] else None,
            scaled(dw, rstd=factor, out=ctx.dtypes[1]) if ctx.wanted[1] else None,
            *(None,) * 6,
        )


def _by_chunks(tensors: Tensors, d_loss: Tensor | None, want_dx: bool, want_dw: bool) -> list[Tensor]:
    """Each token's loss and, given its gradient `d_loss`, the gradients of x, W, γ and β in fp32."""
    losses, dx, dw, d_gamma, d_beta = results = _allocate(tensors, d_loss, want_dx, want_dw)
    head, saved = _unpack(tensors)
    w, columns = head.w, present(w_gamma=head.w_gamma, bias=head.bias)
    _check_range(head.target, head.counted, len(w))
    targets = head.target.long().clamp(0, len(w) - 1)  # an ignored token gets some target, and a weight of 0
    weights = None if d_loss is None else torch.where(head.counted, d_loss, 0.0)
    gradient_of = logit_gradient.from_logits if w.dtype == torch.float16 else logit_gradient.from_exponentials

    # Rows of the logits are padded to 16 elements, so that TMA can read them whatever the vocabulary's size.
    padded = -(-len(w) // 16) * 16
    # Each chunk reads and writes all of W's gradient. Beside a model's activations, larger ones cost little memory.
    ends_a_model = saved is not None
    chunk_bytes = 2 * CHUNK_BYTES if ends_a_model else CHUNK_BYTES
    most = max(128, chunk_bytes // (padded * w.element_size()) // 128 * 128)
    buffer = None if d_loss is None else w.new_empty(min(most, len(losses)), padded)[:, : len(w)]
    if not len(losses):
        dw.zero_()
    for start in range(0, len(losses), most):
        span = slice(start, start + most)
        h, target = as_rows(head.h)[span], _part(targets, span)
        terms = present(rstd=_part(head.rstd, span), mean=_part(head.mean, span), **columns)
        if buffer is None:
            # Every logit's index is compared with the target, and 64 bits would spill registers.
            others, picked = gemm(h, w, epilogues.log_odds, target=target.int(), **terms)
            losses[span] = softplus(others - picked)
            continue
        losses[span], dz, scale, sums = gradient_of(h, w, target, _part(weights, span), terms, buffer[: len(h)])
        if saved:  # W's gradient needs the norm's output, which comes with dx
            chunk = saved._replace(x=as_rows(saved.x)[span], rstd=_part(saved.rstd, span), mean=_part(saved.mean, span))
            dx[span], h, more_gamma, more_beta = norm_backward(dz, sums, w, chunk, None, torch.float32, scale)
            d_gamma += more_gamma
            d_beta += 0.0 if more_beta is None else more_beta
        elif want_dx:
            gemm(dz, w.T, epilogues.scale_rows, rstd=1.0 if scale is None else scale, out=dx[span])
        if want_dw:  # this GEMM sums over the tokens, so their scales go on its other operand
            scaled = h if scale is None else epilogues.scale_rows.apply(h, rstd=scale)
            _add_product(dw, dz.T, scaled, keep=start > 0)
    losses.masked_fill_(~head.counted.flatten(), 0.0)
    return results


def _unpack(tensors: list[Any]) -> tuple[Head, SavedNorm | None]:
    head, saved = tensors[: len(Head._fields)], tensors[len(Head._fields) :]
    return Head(*head), SavedNorm(*saved) if saved else None


def _part(x: Tensor | None, span: slice) -> Any:
    """One chunk of a tensor that has a value for each token."""
    return None if x is None else x.flatten()[span]


def _add_product(total: Tensor, a: Tensor, b: Tensor, keep: bool) -> None:
    """total += a @ b, in fp32: adding up the chunks in bf16 would triple the error."""
    if a.is_cuda and a.dtype != torch.float32:  # cuBLAS moves an fp32 total faster than our epilogue does
        torch.addmm(total, a, b, beta=int(keep), out_dtype=torch.float32, out=total)
    else:
        gemm(a, b.T, epilogues.accumulate, total=total if keep else 0.0, out=total)


def _allocate(tensors: Tensors, d_loss: Tensor | None, want_dx: bool, want_dw: bool) -> list[Tensor]:
    head, saved = _unpack(tensors)
    tokens, (vocab_size, d) = head.target.numel(), head.w.shape
    normed = d_loss is not None and saved is not None
    like: dict[str, Any] = {"dtype": torch.float32, "device": head.w.device}
    shapes = [(tokens,), (tokens if want_dx or normed else 0, d), (vocab_size if want_dw else 0, d)]
    return [torch.empty(shape, **like) for shape in shapes] + [torch.zeros(d * normed, **like) for _ in range(2)]


# To torch.compile the loop is one operator, so that its length may vary and it can work in place.
_operator = torch.library.custom_op("coda_mini::cross_entropy", _by_chunks, mutates_args=())
_operator.register_fake(_allocate)


def _run(*args: Any) -> list[Tensor]:
    return _operator(*args) if needs_operator(*args) else _by_chunks(*args)


def _check_target(target: Tensor, x: Tensor, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'`reduction` is "mean", "sum" or "none", not {reduction!r}.')
    if not isinstance(target, Tensor) or target.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"`target` must hold class indices in int64, not {getattr(target, 'dtype', type(target))}.")
    if target.shape != x.shape[:-1]:
        raise ValueError(f"`target` must be {list(x.shape[:-1])}, one for each token, but it is {list(target.shape)}.")
    if target.device != x.device:
        raise ValueError(f"`target` is on {target.device}, but `x` is on {x.device}. Move one of them.")


def _check_range(target: Tensor, counted: Tensor, vocab_size: int) -> None:
    """A target that matches no column would pick a logit of 0, and give a plausible loss."""
    outside = counted & ((target < 0) | (target >= vocab_size))
    message = f"A target is outside the vocabulary, 0 to {vocab_size - 1}, and is not `ignore_index`"
    if target.is_cuda:
        torch._assert_async(~outside.any(), message)  # on the device, so that the host need not wait
    elif outside.any():
        raise IndexError(f"{message}: {target[outside][0].item()}.")
