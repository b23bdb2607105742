"""`gemm`: a matrix product, and an epilogue on each tile of it before the tile leaves the registers."""

from typing import Any

import torch

from coda_mini.epilogues import identity
from coda_mini.runtime import custom_op
from coda_mini.runtime.config import Config
from coda_mini.runtime.epilogue import Epilogue


def gemm(
    a: torch.Tensor,
    w: torch.Tensor,
    epilogue: Epilogue | None = None,
    /,
    *,
    out: Any = None,
    config: Config | None = None,
    **inputs: Any,
) -> Any:
    """Compute `epilogue(a @ w.T, **inputs)` in one kernel. Not differentiable.

    a: [..., K], in bf16, fp16 or fp32. CPU tensors run in Triton's interpreter.
    w: [N, K], as in `nn.Linear`, or a transposed view. It is never copied.
    out: for each output, a tensor to fill, a dtype or None. The tensor may also be a Tile input, to accumulate.
    config: overrides for the mainloop and its tiles. `plan` says what is picked without them.

    One output comes back bare, and several as a tuple.
    """
    if epilogue is not None and not isinstance(epilogue, Epilogue):
        raise TypeError(f"gemm takes a function decorated with @coda.epilogue, but it was given {epilogue!r}.")
    if w is None:
        raise TypeError("`w` must be a tensor, not None. To run an epilogue with no product, use its `.apply`.")
    return custom_op.run(identity if epilogue is None else epilogue, a, w, inputs, out, config)
