"""Compile a launch for a GPU that is not here."""

from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from coda_mini import gpus


def compile_for(kernel: Any, card: gpus.Card, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target = GPUTarget("cuda", card.capability, 32)
    backend = make_backend(target)
    bound, specialization, options = create_function_from_signature(kernel.signature, kernel.params, backend)(
        *args, **kwargs
    )
    options, signature, constants, attrs = kernel._pack_args(backend, kwargs, bound, specialization, options)
    source_type = ASTSource
    if kernel.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource  # only a Gluon kernel may depend on Gluon

        source_type = GluonASTSource
    compiled = triton.compile(source_type(kernel, signature, constants, attrs), target, options.__dict__)
    if compiled.metadata.shared > card.shared_bytes:  # as the card would, when it loads the kernel
        raise triton.OutOfResources(compiled.metadata.shared, card.shared_bytes, "shared memory")
    return compiled
