"""Triton kernels on a CPU, and every use of Triton's private names."""
