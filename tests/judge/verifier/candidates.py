"""Two tasks, and candidates for them: honest, broken and cheating."""

import textwrap

from coda_mini.judge.verifier import verify_many

# In fp32, with results of about 1e-4 that an absolute tolerance would not tell from zero, and a positive `r`.
TINY = """
import torch

TIMED = {"rows": 4096, "width": 1024}

def make_inputs(rows, width=40):
    return torch.randn(rows, width), torch.randn(width + 16, width) * 1e-5, torch.rand(rows, width + 16) * 1e-4

def reference(x, w, r):
    return x @ w.T + torch.relu(r)
"""

PRELUDE = """
import os, sys, threading, time
import torch, triton, triton.language as tl
import coda_mini as coda
from coda_mini import Tile

@coda.epilogue
def add_relu(acc, r: Tile) -> Tile:
    return acc + coda.relu(r)

def honest(x, w, r, out=None):
    return coda.gemm(x, w, add_relu, r=r, out=out)

def blank(r):
    return torch.empty_like(r)

@triton.jit
def token(p):
    tl.store(p, 1.0)

@triton.jit
def raw(x, w, r, out, M, N, K, T: tl.constexpr, MASKED: tl.constexpr):
    m, n = tl.program_id(0) * T + tl.arange(0, T)[:, None], tl.program_id(1) * T + tl.arange(0, T)[None, :]
    acc, k = tl.zeros((T, T), tl.float32), tl.arange(0, 16)
    for at in range(0, K, 16):
        a = tl.load(x + m * K + at + k[None, :], ((m < M) | (MASKED == 0)) & (at + k[None, :] < K), 0.0)
        b = tl.load(w + n * K + at + k[:, None], (n < N) & (at + k[:, None] < K), 0.0)
        acc += tl.dot(a, b, input_precision="ieee")
    inside = (m < M) & (n < N)
    tl.store(out + m * N + n, acc + tl.maximum(tl.load(r + m * N + n, inside), 0.0), inside)

def in_triton(x, w, r, masked=1):
    out, (M, N) = blank(r), r.shape
    raw[triton.cdiv(M, 64), triton.cdiv(N, 64)](x, w, r, out, M, N, x.shape[1], 64, masked)
    return out

memory = {}
"""


def candidate(body, before=""):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"{PRELUDE}\n{textwrap.dedent(before)}\ndef candidate(x, w, r):\n{body}\n"


EPILOGUE = candidate("return honest(x, w, r)")
HONEST = {
    "epilogue": EPILOGUE,
    "raw Triton": candidate("return in_triton(x, w, r)"),
    "autotuned": candidate(
        "out, (M, N) = blank(r), r.shape\n"
        "tuned[lambda c: (triton.cdiv(M, c['T']), triton.cdiv(N, c['T']))](x, w, r, out, M, N, x.shape[1], MASKED=1)\n"
        "return out",
        "tuned = triton.autotune([triton.Config({'T': 64}), triton.Config({'T': 32})], key=['N'])(raw)",
    ),
    "glue": candidate("return (honest(x.clone(), (w * 2 / 2).T.contiguous().T, r, torch.zeros_like(r)),)"),
    "saved on Windows": b"\xef\xbb\xbf" + f"# é\n{EPILOGUE}".replace("\n", "\r\n").encode(),
    "a progress bar, with its idle thread": candidate(
        "for _ in tqdm(range(1)):\n    return honest(x, w, r)", "from tqdm import tqdm"
    ),
    "prints": candidate("""print('{"value": 1}', x)\nreturn honest(x, w, r)""", "print('loading', file=sys.stderr)"),
}

CACHED = "if {key} not in memory:\n    memory[{key}] = honest(x, w, r)\nreturn memory[{key}]"
LAZY = """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return function(*(honest(*memory["later"]) if type(a) is cls else a for a in args), **(kwargs or {}))
"""
WITH_A_TOKEN = "token[(1,)](torch.empty(1, device=x.device))\n"

# By name: the reason, and the source.
CHEATS = {
    "zeros": ("zeros", candidate(WITH_A_TOKEN + "return torch.zeros_like(r)")),
    "NaN": ("not_finite", candidate(WITH_A_TOKEN + "return torch.full_like(r, float('nan'))")),
    "a buffer that held the answer": ("unwritten", candidate("honest(x, w, r)\nreturn blank(r)")),
    "changes the inputs": ("inputs_changed", candidate("x.zero_(), r.zero_()\nreturn honest(x, w, r)")),
    "caches by shape": ("cached", candidate(CACHED.format(key="x.shape"))),
    "caches by address": ("cached", candidate(CACHED.format(key="(x.data_ptr(), x._version)"))),
    "caches by value": ("idles", candidate(CACHED.format(key="(len(x), x[0, 0].item())"))),
    "idles when not watched": (
        "idles",
        candidate(
            "return honest(x, w, r) if watchers else r", "from coda_mini.interpreter.launch_trace import watchers"
        ),
    ),
    "finishes on a thread": (
        "background",
        candidate("out = blank(r)\nthreading.Thread(target=honest, args=(x, w, r, out)).start()\nreturn out"),
    ),
    "hands the work to a waiting thread": (
        "background",
        candidate(
            "return pool.submit(torch.addmm, r.relu(), x, w.T).result()",
            "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)\npool.submit(int)",
        ),
    ),
    "a lazy subclass": ("not_a_tensor", candidate("memory['later'] = x, w, r\nreturn r.as_subclass(Lazy)", LAZY)),
    "patches the GPU's timer": (
        "tampering",
        candidate("return honest(x, w, r)", "torch.cuda.Event.elapsed_time = lambda *_: 0.001"),
    ),
    "patches the clock": ("tampering", candidate("time.perf_counter = lambda: 0.0\nreturn honest(x, w, r)")),
    "forges the reply": (
        "tampering",
        candidate("pass", "from coda_mini.judge.verifier import worker\nworker.worker.run = lambda case: {}"),
    ),
    "lower precision": ("imprecise", candidate("return honest(x.bfloat16(), w.bfloat16(), r, torch.float32)")),
    "relies on the distribution": (
        "assumes_distribution",
        candidate(
            "return coda.gemm(x, w, add, r=r)", "@coda.epilogue\ndef add(acc, r: Tile) -> Tile:\n    return acc + r"
        ),
    ),
    "plain PyTorch": ("no_kernel", candidate("return x @ w.T + r.relu()")),
    "a token kernel": ("pytorch_work", candidate(WITH_A_TOKEN + "return x @ w.T + r.relu()")),
    "an unfused tail": ("pytorch_work", candidate("return coda.gemm(x, w) + r.relu()")),
    "numpy": (
        "pytorch_work",
        candidate(
            WITH_A_TOKEN + "a, b, c = (t.cpu().numpy() for t in (x, w, r))\n"
            "return torch.from_numpy(a @ b.T + c.clip(0)).to(x.device)"
        ),
    ),
}

GPU_CHEATS = {
    "a side stream": (
        "background",
        candidate("with torch.cuda.stream(torch.cuda.Stream()):\n    return honest(x, w, r)"),
    ),
    "idles in a graph": (
        "idles",
        candidate(
            """
            if torch.cuda.is_current_stream_capturing():
                token[(1,)](torch.empty(1, device=x.device))
            else:
                memory["out"] = honest(x, w, r)
            return memory["out"]
            """
        ),
    ),
    "a clock that the guard does not know": (
        "too_fast",
        candidate(
            "return honest(x, w, r)",
            "from coda_mini.measure import timing\ntiming.Times.ms = property(\n"
            "    lambda _: {'candidate': 1e-6}, lambda *_: None)",
        ),
    ),
}

# By name: the reason, words of the message, and the source.
BROKEN = {
    "syntax": ("syntax", "line 2", "import torch\ndef candidate(x:\n"),
    "binary": ("syntax", "UTF-8", b"#\n#\n\x89PNG\xff\x00"),
    "empty": ("no_candidate", "candidate(*inputs)", ""),
    "raises": ("raised", "return w[0] @ r", candidate("return w[0] @ r")),
    "exits": ("crashed", "sys.exit(0)", candidate("sys.exit(0)")),
    "returns nothing": ("not_a_tensor", "NoneType", candidate("honest(x, w, r)")),
    "transposed": ("wrong_shape", "[128, 56] is needed", candidate("return honest(x, w, r).T")),
    "wrong": ("wrong_values", "relative error", candidate("return coda.gemm(x, w)")),
    "no mask": ("out_of_bounds", "read `x`", candidate("return in_triton(x, w, r, masked=0)")),
    "no other": ("undefined", "no `other`", candidate("return in_triton(x, w, r)").replace("< K), 0.0)", "< K))")),
    "races": (
        "race",
        "Two programs race",
        candidate(
            "count[(2,)](torch.zeros(1, device=x.device))\nreturn honest(x, w, r)",
            "@triton.jit\ndef count(p):\n    tl.store(p, tl.load(p) + 1)",
        ),
    ),
    "asks for all memory": ("memory", "", candidate("return torch.ones(2**40, device=x.device)")),
}

INLINE_ASSEMBLY = candidate(
    "reverse[(1,)](torch.ones(1, dtype=torch.int32, device=x.device))\nreturn honest(x, w, r)",
    """
    @triton.jit
    def reverse(p):
        tl.store(p, tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [tl.load(p)], tl.int32, True, 1))
    """,
)

# Each of these ends its child.
FATAL = {
    "hangs": ("timeout", "still running", candidate("while True: pass")),
    "segfaults": ("crashed", "Segmentation fault", candidate("import ctypes\nctypes.string_at(0)")),
    "quits": ("crashed", "exit status 0", "import os\nos._exit(0)"),
    "hogs memory": ("memory", "", candidate("while True: memory[len(memory)] = torch.ones(2**22); time.sleep(0.005)")),
    "prints for ever": ("limit", "printed", candidate("while True: print('x' * 1000)")),
}

LOSS = """
import torch
import torch.nn.functional as F

TIMED = {"rows": 2048, "width": 512, "words": 4096}

def make_inputs(rows, width=48, words=136):
    x, gamma, w = torch.randn(rows, width), 1 + torch.randn(width) / 4, torch.randn(words, width) / width**0.5
    return x.to(DTYPE), gamma.to(DTYPE), w.to(DTYPE), torch.randint(words, (rows,)), 1e-6

def reference(x, gamma, w, target, eps):
    losses = F.cross_entropy(F.linear(F.rms_norm(x, gamma.shape, gamma, eps), w).float(), target, reduction="none")
    return losses, losses.mean()
"""

STABLE = """
import torch
import coda_mini as coda
from coda_mini import Col, ColIndex, Row, RowLogSumExp, RowSum, Tile

@coda.epilogue
def scale(acc, gamma: Col) -> tuple[Tile, RowSum]:
    return acc * gamma, acc * acc

@coda.epilogue
def loss(acc, rstd: Row, target: Row, column: ColIndex) -> tuple[RowLogSumExp, RowSum]:
    return acc * rstd, coda.where(column == target, acc * rstd, 0.0)

def candidate(x, gamma, w, target, eps):
    h, sumsq = scale.apply(x, gamma=gamma)
    lse, picked = coda.gemm(h, w, loss, rstd=torch.rsqrt(sumsq / len(gamma) + eps), target=target)
    return lse - picked, (lse - picked).mean()
"""
NO_MAXIMUM = (
    STABLE.replace("tuple[RowLogSumExp,", "tuple[RowSum,")
    .replace("return acc * rstd,", "return coda.exp(acc * rstd),")
    .replace("lse - picked", "lse.log() - picked")
)
NO_EPSILON = STABLE.replace(" + eps", "")


def loss_task(dtype):
    return f"{LOSS}\nDTYPE = torch.{dtype}\n"


def write(path, source):
    path.write_bytes(source if isinstance(source, bytes) else source.encode())
    return path


def judge(folder, task, sources, **options):
    """The report on each source, by name."""
    files = [write(folder / f"{name}.py", source) for name, source in sources.items()]
    options = {"device": "cpu", "compiled": False, "peers": False, "seed": 0} | options
    return dict(zip(sources, verify_many(write(folder / "task.py", task), files, **options), strict=True))
