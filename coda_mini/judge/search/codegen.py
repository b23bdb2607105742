"""Write a chain's kernels as the Python file that a person would have written."""

import re

from coda_mini.judge.search.fusion_plans import Kernel, Unwritable, substitute
from coda_mini.judge.search.task_chain import Chain, Step

KINDS = ["Col", "ColIndex", "Pair", "Row", "RowLogSumExp", "RowSum", "Scalar", "Tile"]
LINE = 120


def write(chain: Chain, program: list[Kernel]) -> str:
    epilogues: dict[str, str] = {}
    body = []
    for kernel in program:
        first = kernel.steps[0]
        if first.kind == "PyTorch":
            body.append(f"    {first.name} = {first.code}")
            continue
        steps = [step for step in kernel.steps if step.kind != "Gemm"]
        elsewhere = {name for other in program if other is not kernel for step in other.steps for name in step.reads}
        outputs = [step for step in kernel.steps if step.name in elsewhere or step.name in chain.results]
        own = {kernel.acc, *(step.name for step in steps)}
        inputs = list(dict.fromkeys(x for step in steps for x in step.reads if x in chain.kinds and x not in own))
        passed = [f"{name}={name}" for name in inputs if name != "column"]

        if first.kind == "Gemm":
            a, w = first.reads
            name = f"{w.removeprefix('w_')}_epilogue"
            name = f"{kernel.steps[-1].name}_{name}" if name in epilogues else name  # a weight that is used twice
            config = [f"config=coda.Config({kernel.tiling})"] if kernel.tiling else []
            call, arguments = "coda.gemm", [a, w, *([name] if steps else []), *passed, *config]
        else:
            name = f"make_{'_and_'.join(step.name for step in outputs)}"
            call, arguments = f"{name}.apply", [kernel.acc, *passed]
        if steps:
            epilogues[name] = _epilogue(chain, name, kernel.acc, steps, inputs, outputs)
        body.append(_wrapped(f"    {', '.join(step.name for step in outputs)} = {call}", arguments))

    header = _wrapped("def candidate", chain.inputs, ":")
    code = "\n\n\n".join([*epilogues.values(), "\n".join([header, *body, f"    return {', '.join(chain.results)}"])])
    kinds = ", ".join(kind for kind in KINDS if re.search(rf"\b{kind}\b", code))
    top = [
        "import torch" * ("torch." in code),
        "import coda_mini as coda" + f"\nfrom coda_mini import {kinds}" * bool(kinds),
        "\n".join(f"{name} = {value!r}".replace("inf", 'float("inf")') for name, value in chain.constants.items()),
    ]
    return "\n\n".join(filter(None, top)) + f"\n\n\n{code}\n"


def _epilogue(chain: Chain, name: str, acc: str, steps: list[Step], inputs: list[str], outputs: list[Step]) -> str:
    paired = _paired(chain, steps)

    def kind(value: str) -> str:
        return {"Tile": "Pair", "Col": "Pair[Col]"}[chain.kinds[value]] if value in paired else chain.kinds[value]

    def code(step: Step) -> str:
        if step.name in paired:  # the same work on both halves
            text = ", ".join(substitute(step.code, {x: f"{x}[{half}]" for x in paired}) for half in (0, 1))
        else:
            text = re.sub(r"\b(even|odd)\((\w+)\)", lambda found: f"{found[2]}[{int(found[1] == 'odd')}]", step.code)
        return substitute(text, {acc: "acc"})

    named = [step for step in steps if any(step.name in other.reads for other in steps)]
    results, kinds = [], []
    for step in outputs:
        text = "acc" if step.name == acc else step.name if step in named else code(step)
        results.append(f"({text})" if ", " in text and step.name in paired and len(outputs) > 1 else text)
        kinds.append(step.kind if step.kind.startswith("Row") else kind(step.name))

    parameters = ["acc: Pair" if acc in paired else "acc", *(f"{value}: {kind(value)}" for value in inputs)]
    returns = kinds[0] if len(kinds) == 1 else f"tuple[{', '.join(kinds)}]"
    lines = [f"    {step.name} = {code(step)}" for step in named]
    header = _wrapped(f"def {name}", parameters, f" -> {returns}:")
    return "\n".join(["@coda.epilogue", header, *lines, f"    return {', '.join(results)}"])


def _paired(chain: Chain, steps: list[Step]) -> set[str]:
    """The values that are twice as wide as the epilogue's tile: those split into halves, and all that meet them."""
    paired = {name for step in steps for name in step.halves}
    for _ in steps:  # enough passes for it to spread from any step to any other
        for step in steps:
            whole = step._replace(code=re.sub(r"\b(even|odd)\(\w+\)", "0", step.code))
            values = {step.name, *(x for x in whole.reads if chain.kinds.get(x) in ("Tile", "Col", "ColIndex"))}
            if values & paired:
                if step.halves or step.kind != "Tile" or "column" in values:
                    raise Unwritable
                paired |= values
    return paired


def _wrapped(start: str, arguments: list[str], end: str = "") -> str:
    """A call or a definition, folded if it is too long for one line."""
    listed, indent = ", ".join(arguments), " " * (len(start) - len(start.lstrip()))
    line = f"{start}({listed}){end}"
    return line if len(line) <= LINE else f"{start}(\n{indent}    {listed}\n{indent}){end}"
