"""Triton kernels on a CPU, and every use of Triton's private names. Serves Triton 3.6 to 3.9.

`dispatch` takes each launch. For CPU tensors, `executor` runs the programs in turn: `ast_rewrite` makes Python of the
kernel, and `builder` carries out its operations, on `memory`. If `launch_trace` is watching, `hazards` stands in for
the builder, and adds what `undefined` and `races` find.
"""
