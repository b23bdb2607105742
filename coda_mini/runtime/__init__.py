"""From a call to a launch. Start with `gemm`."""
