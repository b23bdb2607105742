"""What the compiler made of a kernel: registers, spills, shared memory and machine code. Needs no GPU."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import triton

from coda_mini.gpus import CARDS, compile_only
from coda_mini.interpreter.launch_trace import watch

INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(.*?) ?;", re.MULTILINE)


@dataclass(frozen=True)
class Report:
    name: str
    registers: int  # for each thread; 255 is the most that any card has
    spill_bytes: int  # for each thread: what did not fit in registers, and lives in memory
    shared_bytes: int  # for each program
    sass_lines: int
    sass: list[str] = field(repr=False)  # the machine instructions
    ptx: str = field(default="", repr=False)  # the assembly language that they were made from


def report(compiled: Any) -> Report:
    """The report on one of Triton's compiled kernels, such as `launch.compiled`."""
    if compiled is None:
        raise ValueError("This launch ran in the interpreter, so nothing was compiled. Use `compile_reports`.")
    sass = [line for line in INSTRUCTION.findall(_cuobjdump("-sass", compiled)) if line != "NOP"]
    metadata = compiled.metadata
    return Report(metadata.name, *usage(compiled), metadata.shared, len(sass), sass, compiled.asm["ptx"])


def usage(compiled: Any) -> tuple[int, int]:
    """Each thread's registers and spilled bytes. Far quicker than `report`, which disassembles the kernel."""
    used = {key: int(n) for key, n in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", _cuobjdump("-res-usage", compiled))}
    return used["REG"], used["STACK"] + used["LOCAL"]


def compile_reports(function: Callable[[], Any], card: str = "sm_90") -> list[Report]:
    """A report on each kernel that `function()` launches on CPU tensors, compiled for that card and not run."""
    if card not in CARDS:
        raise ValueError(f"There is no card {card!r}. Choose one of {', '.join(CARDS)}.")
    with compile_only(CARDS[card]), watch() as launches:
        function()
    return [report(launch.compiled) for launch in launches if launch.compiled]  # not another thread's, interpreted


def _cuobjdump(option: str, compiled: Any) -> str:
    tool = Path(triton.knobs.nvidia.cuobjdump.path)
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        cubin.write_bytes(compiled.asm["cubin"])
        # cuobjdump calls nvdisasm, which Triton ships beside it.
        done = subprocess.run([tool, option, cubin], env={"PATH": str(tool.parent)}, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"cuobjdump could not read the kernel: {done.stderr.strip()}")
    return done.stdout
