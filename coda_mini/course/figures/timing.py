"""The figures of lesson 16, "Timing honestly"."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, widgets

WIDTHS = [512, 1024, 2048, 4096, 8192]
TURNS = [1, 5, 25, 100, 250, 500]  # calls in a row
TOKENS = np.unique(np.geomspace(16, 65_536, 97).round())


@style.drawing
def queue() -> Figure:
    """Long kernels keep the GPU busy, short ones leave it waiting for Python, and a CUDA graph closes the gaps."""
    figure, axes = drawing.board(10, 4.2)
    left, launch, calls = 1.1, 1.1, 4
    scenes = [
        ("Long kernels: the stopwatch reads the GPU's time", 1.85, calls),
        ("Short kernels: it reads Python's time", 0.45, calls),
        ("The same short kernels, replayed as a CUDA graph", 0.45, 1),
    ]
    for scene, (title, length, launches) in enumerate(scenes):
        top, free = 0.4 + 1.38 * scene, 0.0
        drawing.label(axes, (0.15, top - 0.2), title, ha="left", bold=True)
        for lane, name in enumerate(["Python", "GPU"]):
            drawing.label(axes, (left - 0.12, top + 0.18 + 0.44 * lane), name, ha="right", size=11)
        for call in range(launches):
            name = f"launch {call + 1}" if launches > 1 else "replay"
            drawing.box(axes, left + call * launch, top, launch - 0.04, 0.36, name, colour=style.ORANGE, size=11)
        for call in range(calls):
            start = max(free, left + min(call + 1, launches) * launch)  # queued, and the last one done
            drawing.box(axes, start, top + 0.44, length - 0.04, 0.36, str(call + 1), solid=True, size=11)
            if call and start > free:
                drawing.label(axes, ((free + start) / 2, top + 0.62), "idle", colour=style.MUTED, size=10)
            free = start + length
    drawing.arrow(axes, (7.6, 3.8), (9.6, 3.8), "time (a sketch)")
    return figure


def clock(simulate: Callable[[int], Sequence[tuple[str, float, float]]]) -> widgets.Explorer:
    """Plot a model of a race between A and B. `simulate(turn)` gives each call's kernel, clock speed and time."""

    @style.drawing
    def draw(turn: int) -> Figure:
        names, speeds, times = map(np.array, zip(*simulate(turn), strict=True))
        ratio = np.median(times[names == "B"]) / np.median(times[names == "A"])
        figure, axes = style.subplots(9, 3.4)
        for name, colour, marker in [("A", style.BLUE, "o"), ("B", style.ORANGE, "x")]:
            (calls,) = np.nonzero(names == name)
            shown = calls[::10]  # every call would make one thick line
            axes.plot(shown, speeds[shown], marker, color=colour, markersize=5, label=f"a call of {name}")
        axes.set(xlabel="call", ylabel="clock speed, relative to A's", ylim=(0.88, 1.02))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        axes.set_title(f"A model: in turns of {turn} call{'s' * (turn != 1)}, B takes {ratio:.2f} of A's time")
        figure.set_label(axes.get_title("left"))
        return figure

    return widgets.explore(draw, turn=widgets.slider("calls in a turn", TURNS, 500))


def break_even(speed_up: Callable[..., float]) -> widgets.Explorer:
    """Plot a model, `speed_up(M, d, slower, python)`, against the number of tokens."""

    @style.drawing
    def draw(d: int, slower: float, python: float) -> Figure:
        gains = np.array([speed_up(M, d, slower, python) for M in TOKENS])
        figure, axes = style.subplots(9, 3.8)
        axes.axhspan(0, 1, facecolor=style.tint(style.RED, 0.1))
        axes.axhline(1, color=style.INK, linewidth=1)
        axes.plot(TOKENS, gains, color=style.BLUE)
        axes.text(TOKENS[-1], 0.05, "fusion loses ", color=style.RED, ha="right")
        axes.text(TOKENS[-1], 2.05, "fusion wins ", color=style.GREEN, ha="right")
        axes.set(xscale="log", xlim=TOKENS[[0, -1]], ylim=(0, 2.2), xlabel="tokens", ylabel="unfused time ÷ fused time")
        ticks = [16 * 4**i for i in range(7)]
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()
        winning = TOKENS[gains > 1]
        verdict = f"wins from about {float(f'{winning[0]:.2g}'):,.0f} tokens" if len(winning) else "never wins"
        axes.set_title(f"A model, not a measurement: fusion {verdict}")
        figure.set_label(axes.get_title("left"))
        return figure

    return widgets.explore(
        draw,
        d=widgets.slider("d", WIDTHS, 2048),
        slower=widgets.slider("our GEMM is slower by", {f"{n}%": n / 100 for n in (0, 2, 5, 10, 20)}, 0.05),
        python=widgets.slider("Python, a call", {f"{n} µs": n / 1e6 for n in (0, 25, 50, 100, 200)}, 100 / 1e6),
    )
