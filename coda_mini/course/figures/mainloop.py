"""The figures of lesson 17, "Hiding the epilogue"."""

from collections.abc import Callable, Sequence
from typing import Any

from IPython.display import Markdown
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coda_mini.course.figures import drawing, style, widgets

Turn = tuple[int, float, float, float]  # a tile's consumer, and when it starts, has been multiplied and is finished

MOST_REGISTERS = 255
TILES = {f"{m} × {n}": (m, n) for m, n in [(64, 64), (64, 128), (128, 128), (128, 256)]}
LENGTHS = [0.1, 0.25, 0.5, 0.75, 1, 1.5, 2]


def source(function: Any) -> Markdown:
    """A jit function as it now stands in the library, to show as a cell's last line."""
    return Markdown(f"```python\n{function.src.rstrip()}\n```")


def budgets(report_for: Callable[..., Any], shared_limit: int) -> widgets.Explorer:
    """Show `report_for(tile_m, tile_n, warps, stages)`, a compile report, against the GPU's two limits."""
    from triton import OutOfResources

    @style.drawing
    def draw(tile: tuple[int, int], warps: int, stages: int) -> Figure:
        figure, (registers, shared) = style.subplots(9, 3.6, nrows=2)
        acc = tile[0] * tile[1] / (32 * warps)
        ring = stages * sum(tile) * 64 * 2
        try:
            report = report_for(*tile, warps, stages)
        except OutOfResources as refusal:
            _budget(registers, "Registers: the kernel was refused", "acc", acc, acc, MOST_REGISTERS)
            title = f"Shared memory: needs {style.format_bytes(refusal.required)}, which does not fit"
            _budget(shared, title, "stages", ring / 1e3, refusal.required / 1e3, shared_limit / 1e3)
        else:
            spills = f"{report.spill_bytes:,} bytes spilled" if report.spill_bytes else "nothing spilled"
            wanted = report.registers + report.spill_bytes / 4
            _budget(registers, f"Registers: {report.registers} used, {spills}", "acc", acc, wanted, MOST_REGISTERS)
            title = f"Shared memory: {style.format_bytes(report.shared_bytes)}"
            _budget(shared, title, "stages", ring / 1e3, report.shared_bytes / 1e3, shared_limit / 1e3)
        registers.set_xlabel("4-byte values, for each thread")
        shared.set_xlabel("kB, for each program")
        figure.set_label(f"{registers.get_title('left')}. {shared.get_title('left')}.")
        return figure

    return widgets.explore(
        draw,
        tile=widgets.slider("tile", TILES, (128, 128)),
        warps=widgets.choice("warps", [4, 8], 8),
        stages=widgets.slider("stages", range(2, 8), 3),
    )


def _budget(axes: Axes, title: str, name: str, counted: float, total: float, limit: float) -> None:
    axes.barh(0, total, color=style.tint(style.ORANGE, 0.55), hatch="///", label="the rest")
    axes.barh(0, min(counted, total), color=style.BLUE, label=name)
    axes.axvline(limit, color=style.RED, linestyle="--", label="the limit")
    axes.set(xlim=(0, max(1.6 * limit, 1.02 * total)), yticks=[])
    axes.set_title(title, color=style.RED if total > limit else style.INK)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)


def timeline(schedule: Callable[[float, int], Sequence[Turn]]) -> widgets.Explorer:
    """Draw `schedule(epilogue, consumers)`, in which multiplying one tile takes a time of 1."""

    @style.drawing
    def draw(epilogue: float, ping_pong: bool) -> Figure:
        turns = schedule(epilogue, 2 if ping_pong else 1)
        figure, axes = style.subplots(10, 3.4)
        blue: dict[str, Any] = {"color": style.BLUE, "edgecolor": style.PAPER}
        for tile, (consumer, start, multiplied, finished) in enumerate(turns):
            for lane in (consumer, 2):
                multiplying = axes.barh(lane, multiplied - start, 0.7, start, **blue)
                axes.text((start + multiplied) / 2, lane, str(tile), color=style.PAPER, ha="center", va="center")
            finishing = axes.barh(consumer, finished - multiplied, 0.7, multiplied, **style.HATCHED)
        end = turns[-1][3]
        axes.axvline(end, color=style.INK, linestyle=":", linewidth=1.5)
        axes.set_yticks(range(3), ["consumer 0", "consumer 1" if ping_pong else "", "tensor cores"])
        axes.set(xlim=(0, max(1.55 * len(turns), 1.02 * end)), ylim=(2.6, -1.2))
        axes.set_xlabel("time, in multiplications of one tile")
        axes.legend([multiplying, finishing], ["multiply", "epilogue"], ncols=2, loc="upper left")
        axes.set_title(
            f"A model: {len(turns)} tiles take {end:g}, and the tensor cores work {len(turns) / end:.0%} of it"
        )
        figure.set_label(axes.get_title("left"))
        return figure

    return widgets.explore(
        draw, epilogue=widgets.slider("epilogue ÷ multiply", LENGTHS, 0.5), ping_pong=widgets.switch("ping-pong", True)
    )


@style.drawing
def ring() -> Figure:
    """The producer fills a ring of stages in shared memory, and the consumer whose turn it is empties them."""
    figure, axes = drawing.board(10, 3.5)
    states = [
        ("step 5\nfull", style.BLUE),
        ("step 6\narriving", style.ORANGE),
        ("\nempty", style.MUTED),
        ("step 3\nin use", style.GREEN),
        ("step 4\nfull", style.BLUE),
    ]
    stages = []
    for stage, (text, colour) in enumerate(states):
        x = 1.75 + 1.3 * stage
        stages.append(drawing.box(axes, x, 1.35, 1.2, 0.75, text.strip(), colour=colour, dashed=stage == 2, size=11))
        drawing.label(axes, (x + 0.02, 1.22), f"stage {stage}", ha="left", size=9, colour=style.MUTED)
    drawing.label(axes, (1.6, 1.72), "shared\nmemory", ha="right", bold=True)
    drawing.label(axes, (8.35, 1.72), "then round\nto stage 0", ha="left", size=11, colour=style.MUTED)
    producer = drawing.box(axes, 1.6, 0.1, 4.7, 0.55, "producer: wait for empty, then ask TMA", colour=style.ORANGE)
    drawing.arrow(axes, producer.bottom, (producer.bottom[0], stages[1].y), "TMA signals full", colour=style.ORANGE)
    text = "consumer 0, whose turn it is:\nwait for full, multiply, signal empty"
    working = drawing.box(axes, 4.35, 2.65, 3.8, 0.75, text, colour=style.GREEN)
    drawing.arrow(axes, stages[3].bottom, working.top, colour=style.GREEN)
    waiting = drawing.box(axes, 0.5, 2.65, 2.7, 0.75, "consumer 1:\nin its epilogue", colour=style.MUTED)
    drawing.arrow(axes, working.left, waiting.right, "next turn", dashed=True)
    return figure
