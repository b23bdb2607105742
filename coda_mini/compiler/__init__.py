"""From a Python function to Triton source. Start with `kinds`, then `tracer` and `codegen`."""
