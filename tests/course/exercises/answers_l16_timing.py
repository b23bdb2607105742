from statistics import mean, median

import sympy


def timer(shuffle=True, wait_before=True, wait_after=True, warm_up=True):
    def time_sort(gpu):
        readings = []
        for _ in range(6):
            if shuffle:
                gpu.shuffle()
            if wait_before:
                gpu.synchronize()
            start = gpu.clock()
            gpu.sort()
            if wait_after:
                gpu.synchronize()
            readings.append(gpu.clock() - start)
        return mean(readings[warm_up:])

    return time_sort


def too_fast(reads=1, writes=1, arithmetic=1):
    """The claims that beat a limit, from each one's bytes read, bytes written, FLOPs and microseconds."""

    def gemm(M, N, K, us):
        return 2 * K * (M + N), 2 * M * N, 2 * M * N * K, us

    claims = {
        "A": (2 * 8192**2, 2 * 8192**2, 0, 60),
        "B": gemm(4096, 4096, 4096, 200),
        "C": gemm(8192, 8192, 2048, 250),
        "D": gemm(8, 8192, 8192, 20),
        "E": (4 * 10**8, 10**8, 0, 180),
    }
    return {
        name
        for name, (read, written, flops, us) in claims.items()
        if us / 1e6 < max((reads * read + writes * written) / 3e12, arithmetic * flops / 750e12)
    }


def compared(speed_up):
    return lambda old, new: (speed_up(old, new), sum(n < o for o, n in zip(old.tolist(), new.tolist(), strict=True)))


experts, active, K, N, rate, python, M = sympy.symbols("experts active K N rate python M")
(solved,) = sympy.solve(2 * (M * active / experts) * K * N / rate - python, M)

ANSWERS = [
    ("time-a-sort", timer(), "passed"),
    ("time-a-sort", timer(shuffle=False), "already_sorted"),
    ("time-a-sort", timer(wait_before=False), "shuffle_included"),
    ("time-a-sort", timer(wait_after=False), "never_waited"),
    ("time-a-sort", timer(warm_up=False), "wrong"),
    ("impossible-claims", too_fast(), "passed"),
    ("impossible-claims", too_fast(reads=0, writes=0), "arithmetic_only"),
    ("impossible-claims", too_fast(arithmetic=0), "bytes_only"),
    ("impossible-claims", too_fast(writes=0), "reads_only"),
    ("paired-rounds", compared(lambda old, new: 1 / median((new / old).tolist())), "passed"),
    ("paired-rounds", compared(lambda old, new: old.median() / new.median()), "ratio_of_medians"),
    ("paired-rounds", compared(lambda old, new: (old / new).mean()), "mean_of_ratios"),
    ("paired-rounds", compared(lambda old, new: (new / old).median()), "upside_down"),
    ("experts-outrun-python", solved, "passed"),
    ("experts-outrun-python", python * rate / (2 * K * N), "one_experts_tokens"),
    ("experts-outrun-python", solved * active, "one_expert_a_token"),
    ("experts-outrun-python", solved * 2, "one_flop_a_term"),
]
