"""Whether a GPU would accept a kernel. The interpreter runs Python that no compiler takes."""

from collections.abc import Callable
from typing import Any

from coda_mini.course.checks.learner_code import root_cause
from coda_mini.course.checks.verdict import Rejected

CARD = "sm_80"  # the oldest with bf16, and quick to compile for


def compile_for_gpu(call: Callable[[], Any]) -> str:
    """Compiles what `call` launches, and says so in a sentence. Rejects a kernel that the compiler refuses."""
    from triton.compiler.errors import CompilationError

    from coda_mini.gpus import CARDS, compile_only
    from coda_mini.interpreter.launch_trace import watch

    try:
        with compile_only(CARDS[CARD]), watch() as launches:
            call()
    except CompilationError as error:
        raise Rejected(
            f"The values are right in the interpreter, but a GPU's compiler refuses the kernel:\n{refusal(error)}",
            "does_not_compile",
            "The interpreter runs any Python; the compiler takes less. It has no `break` or `continue`, no global "
            "variables, no `tl.dot` narrower than 16 and only a limited `print`, and a variable must keep its shape "
            "and dtype through a loop.",
        ) from error
    except Exception as error:  # the machine's tools, or a launcher that looks at outputs which were not computed
        return f"It could not be compiled for a GPU here ({type(error).__name__}: {str(error).strip()[:200]})."
    shared = max((launch.compiled.metadata.shared for launch in launches), default=0)
    smallest = CARDS["sm_89"].shared_bytes
    if shared > smallest:
        return f"It compiles for a GPU, but needs {shared:,} bytes of shared memory; many cards have {smallest:,}."
    return f"It also compiles for a GPU ({CARD})."


def refusal(error: Any) -> str:
    """The line that the compiler stopped at, and the first sentences of its complaint."""
    cause = root_cause(error)
    reason = str(getattr(cause, "error_message", None) or cause).strip()[:300]
    lines, number = (error.src or "").splitlines(), getattr(error.node, "lineno", 0)
    return f"    {lines[number - 1].strip()}\n{reason}" if 0 < number <= len(lines) else reason
