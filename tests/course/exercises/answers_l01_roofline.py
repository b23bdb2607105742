"""Answers that learners give in lesson 01, and what each must be told."""

import sympy
import torch

import coda_mini as coda

N, K, ridge, M = sympy.symbols("N K ridge M")


def counted_by_running(M, N):
    x, bias = torch.ones(M, N).bfloat16(), torch.ones(N).bfloat16()
    with coda.traffic() as counted:
        x * torch.sigmoid(1.702 * x) + bias
    return counted.bytes


def gemm(combine=max, flops=2, weight=lambda bits: bits / 8, output=2):
    def seconds(M, N, K, bits, rate, bandwidth):
        return combine([flops * M * N * K / rate, (K * (2 * M + N * weight(bits)) + output * M * N) / bandwidth])

    return seconds


ANSWERS = [
    ("adam-step-time", 15.6, "passed"),
    ("adam-step-time", 8.4, "only_the_reads"),
    ("adam-step-time", 10.8, "averages_not_written"),
    ("adam-step-time", 16.8, "gradient_overcounted"),
    ("adam-step-time", 0.04, "only_the_flops"),
    ("adam-step-time", 0.0156, "in_seconds"),
    ("eager-bytes", counted_by_running, "passed"),
    ("eager-bytes", lambda M, N: (2 + 2 + 3 + 2) * M * N + N, "counted_numbers"),
    ("eager-bytes", lambda M, N: 4 * M * N + 2 * N, "counted_fused"),
    ("eager-bytes", lambda M, N: 2 * (2 + 2 + 3 + 3) * M * N, "bias_as_a_matrix"),
    ("eager-bytes", lambda M, N: 18 * M * N, "bias_forgotten"),
    ("eager-bytes", lambda M, N: 4 * 4 * M * N + 2 * N, "x_read_once"),
    ("quantised-gemm-time", gemm(), "passed"),
    ("quantised-gemm-time", gemm(combine=sum), "times_added"),
    ("quantised-gemm-time", gemm(combine=min), "shorter_time"),
    ("quantised-gemm-time", gemm(weight=lambda bits: bits), "bits_as_bytes"),
    ("quantised-gemm-time", gemm(weight=lambda bits: bits // 8), "weights_rounded_away"),
    ("quantised-gemm-time", gemm(output=0), "output_forgotten"),
    ("quantised-gemm-time", gemm(flops=1), "half_the_flops"),
    ("tokens-at-the-ridge", sympy.solve(M * N * K - ridge * (M * K + N * K + M * N), M)[0], "passed"),
    ("tokens-at-the-ridge", ridge, "activations_ignored"),
    ("tokens-at-the-ridge", 1 / ridge - 1 / N - 1 / K, "upside_down"),
    ("tokens-at-the-ridge", ridge * N * K / (N * K + ridge * (N + K)), "signs_kept"),
    ("tokens-at-the-ridge", N * K / (ridge * N * K - N - K), "ridge_not_inverted"),
]
