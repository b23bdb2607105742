from math import inf, nan

import torch

import coda_mini as coda
from coda_mini import Col, Row, RowLogSumExp, RowSum, Tile


def judge(limit=0.01, relative=True, nan_fails=True, truth_first=True, refill=True):
    def accepts(candidate, reference, make_input):
        kept = make_input()
        for _ in range(2):
            x = kept.copy_(make_input()) if refill else make_input()
            before = x.double()
            got = candidate(x)
            truth = reference(before if truth_first else x.double())
            error = (got - truth).norm() / truth.norm() if relative else (got - truth).abs().mean()
            if error > limit or (nan_fails and error.isnan()):
                return False
        return torch.tensor(True)

    return accepts


ROWS = {"from_zero": [-500, -inf, -300.5, -400], "quick_merge": (-50, -50, 45, 0), "by_tiles": [1, 2, -inf, -inf]}


def chooser(shortlist=3, report="again", repeats=1):
    def choose(times, measure):
        fresh = {int(i): min(measure(i) for _ in range(repeats)) for i in torch.tensor(times).argsort()[:shortlist]}
        winner = min(fresh, key=fresh.get)
        if report == "both":
            return winner, (fresh[winner] + measure(winner)) / 2
        return winner, measure(winner) if report == "again" else {"fresh": fresh, "search": times}[report][winner]

    return choose


@coda.epilogue
def start(acc, residual: Tile, gamma: Col) -> tuple[RowSum, Tile]:
    return (acc + residual) ** 2, (acc + residual) * gamma


@coda.epilogue
def storing_start(acc, residual: Tile, gamma: Col) -> tuple[RowSum, Tile, Tile]:
    return (acc + residual) ** 2, (acc + residual) * gamma, acc + residual


@coda.epilogue
def normaliser(acc) -> RowLogSumExp:
    return acc


@coda.epilogue
def parts(acc, rstd: Row, teacher: Tile, lse: Row) -> tuple[RowLogSumExp, RowSum, RowSum]:
    p = coda.exp(teacher - lse)
    return acc * rstd, p * acc * rstd, p * teacher


@coda.epilogue
def hasty_parts(acc, rstd: Row, teacher: Tile, lse: Row) -> tuple[RowLogSumExp, RowSum, RowSum]:
    p = coda.exp(teacher) / coda.exp(lse)
    return acc * rstd, p * acc * rstd, p * teacher


@coda.epilogue
def storing_parts(acc, rstd: Row, teacher: Tile, lse: Row) -> tuple[RowLogSumExp, RowSum, RowSum, Tile]:
    p = coda.exp(teacher - lse)
    return acc * rstd, p * acc * rstd, p * teacher, acc * rstd


def distiller(
    finish=lambda ps, pt, lse_s, lse_t: (pt - lse_t) - (ps - lse_s), first=start, head=parts, scaled=True, mean=True
):
    def distillation_loss(a, w_down, residual, gamma, w_head, teacher):
        sumsq, h, *_ = coda.gemm(a, w_down, first, residual=residual, gamma=gamma)
        rstd = (sumsq / (len(gamma) if mean else 1) + 1e-6).rsqrt() if scaled else 1.0
        lse_t = normaliser.apply(teacher)
        lse_s, ps, pt, *_ = coda.gemm(h, w_head, head, rstd=rstd, teacher=teacher, lse=lse_t)
        return finish(ps, pt, lse_s, lse_t)

    return distillation_loss


def in_pytorch(a, w_down, residual, gamma, w_head, teacher):
    x = a.float() @ w_down.float().T + residual
    student = torch.rms_norm(x, gamma.shape, gamma.float(), 1e-6) @ w_head.float().T
    log_q, log_p = student.log_softmax(1), teacher.float().log_softmax(1)
    return torch.nn.functional.kl_div(log_q, log_p, reduction="none", log_target=True).sum(1)


ANSWERS = [
    ("mend-a-judge", judge(), "passed"),
    ("mend-a-judge", judge(limit=1e-4), "too_strict"),
    ("mend-a-judge", judge(relative=False), "absolute_tolerance"),
    ("mend-a-judge", judge(nan_fails=False), "nan_passes"),
    ("mend-a-judge", judge(truth_first=False), "truth_came_late"),
    ("mend-a-judge", judge(refill=False), "never_refilled"),
    ("mend-a-judge", judge(limit=0.1), "wrong_result"),
    ("exposing-rows", ROWS, "passed"),
    ("exposing-rows", {name: torch.tensor(row) for name, row in ROWS.items()}, "passed"),
    ("exposing-rows", ROWS | {"from_zero": [1000, 0, 0, 0]}, "from_zero_survived"),
    ("exposing-rows", ROWS | {"quick_merge": [1000, 0, 0, 0]}, "quick_merge_survived"),
    ("exposing-rows", ROWS | {"by_tiles": [-inf, 0, 1000, -1000]}, "by_tiles_survived"),
    ("exposing-rows", ROWS | {"by_tiles": [-inf] * 4}, "unfair_row"),
    ("exposing-rows", ROWS | {"by_tiles": [0, nan, 0, 0]}, "unfair_row"),
    ("exposing-rows", ROWS | {"by_tiles": [1e39, 0, 0, 0]}, "unfair_row"),
    ("exposing-rows", ROWS | {"by_tiles": [-inf, 0]}, "wrong_form"),
    ("exposing-rows", list(ROWS.values()), "wrong_form"),
    ("winner-without-luck", chooser(), "passed"),
    ("winner-without-luck", chooser(report="fresh"), "reported_the_choosing_time"),
    ("winner-without-luck", chooser(report="search"), "reported_the_search_time"),
    ("winner-without-luck", chooser(report="both"), "averaged_both"),
    ("winner-without-luck", chooser(shortlist=1, report="fresh"), "leader_only"),
    ("winner-without-luck", chooser(shortlist=None), "no_shortlist"),
    ("winner-without-luck", chooser(repeats=5), "measured_too_often"),
    ("distillation-loss", distiller(), "passed"),
    ("distillation-loss", distiller(lambda ps, pt, lse_s, lse_t: lse_s - ps), "cross_entropy"),
    ("distillation-loss", distiller(lambda ps, pt, lse_s, lse_t: pt - ps), "no_log_sum_exps"),
    ("distillation-loss", distiller(lambda ps, pt, lse_s, lse_t: pt - ps + lse_t - lse_s), "signs_swapped"),
    ("distillation-loss", distiller(scaled=False), "never_scaled"),
    ("distillation-loss", distiller(mean=False), "sum_for_mean"),
    ("distillation-loss", distiller(head=hasty_parts), "nan"),
    ("distillation-loss", distiller(head=storing_parts), "too_many_bytes"),
    ("distillation-loss", distiller(first=storing_start), "too_many_bytes"),
    ("distillation-loss", in_pytorch, "not_yours"),
]
