"""The benchmark suites: the same problems as nvfp4-bench's."""

import subprocess
from dataclasses import dataclass, replace

# What identifies a shape in a problem's text, whatever its types and layouts.
SIZE_KEYS = ("m", "n", "k", "l", "tokens", "hidden", "inter", "experts", "topk")
SWEEP = "sweep"


@dataclass(frozen=True)
class Case:
    """output[tokens, n] = input[tokens, k] weights[n, k]^T for each group. A GEMV's batches are groups of one token."""

    suite: str
    op: str
    tokens: tuple[int, ...]
    n: int  # an MoE layer's intermediate size
    k: int
    input_type: str = "fp4"
    swizzled: bool = False
    experts: int = 0
    topk: int = 1
    seed: int | None = None  # of the sweep that drew it

    @property
    def swept(self) -> bool:
        return self.suite == SWEEP

    @property
    def output_type(self) -> str:
        return "bf16" if self.input_type == "bf16" else "fp16"

    @property
    def gated(self) -> bool:
        return self.op in ("dual", "moe")

    @property
    def matrices(self) -> int:
        return self.experts or len(self.tokens)

    @property
    def weight_rows(self) -> int:
        """A gate's rows come first, then the up projection's."""
        return 2 * self.n if self.gated else self.n

    @property
    def problem(self) -> str:
        m = "+".join(map(str, self.tokens))
        if self.op == "moe":
            return f"moe:tokens={m},hidden={self.k},inter={self.n},experts={self.experts},topk={self.topk}"
        if self.op == "gemv":
            text = f"gemv:m={self.n},k={self.k},l={len(self.tokens)}"
        else:
            text = f"{self.op}:m={m},n={self.n},k={self.k}"
        if self.input_type != "fp4":
            text += f",input={self.input_type}"
        return text + (",weight_scales=swizzled,input_scales=swizzled" if self.swizzled else "")

    @property
    def heading(self) -> dict[str, object]:
        """What names it in the JSON."""
        return {"suite": self.suite, "problem": self.problem} | ({"seed": self.seed} if self.swept else {})


def parse(problem: str) -> tuple[str, dict[str, str]]:
    op, _, rest = problem.partition(":")
    return op, dict(field.split("=") for field in rest.split(","))


def shape_of(problem: str) -> str:
    """The operation and sizes alone, in one spelling."""
    op, fields = parse(problem)
    if fields.get("l") == "1":
        del fields["l"]
    return op + ":" + ",".join(f"{key}={fields[key]}" for key in SIZE_KEYS if key in fields)


def swept_case(problem: str, seed: int) -> Case:
    op, fields = parse(problem)
    sizes = {key: int(fields[key]) for key in SIZE_KEYS if key in fields}
    tokens, n, k = (sizes[key] for key in (("tokens", "inter", "hidden") if op == "moe" else ("m", "n", "k")))
    experts, topk = sizes.get("experts", 0), sizes.get("topk", 1)
    return Case(SWEEP, op, (tokens,), n, k, "bf16", experts=experts, topk=topk, seed=seed)


def draw_sweep(bench_tool: str, seed: int) -> list[Case]:
    """nvfp4-bench defines the sweep."""
    command = [bench_tool, "--suite", SWEEP, "--seed", str(seed), "--dry-run"]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [swept_case(problem, seed) for problem in listing.split()]


def _dense(suite: str, op: str, shapes: list[tuple[int, int, int]], input_type: str = "fp4") -> list[Case]:
    return [Case(suite, op, (m,), n, k, input_type) for m, n, k in shapes]


_LAYERS = [(4096, 4096), (28672, 4096), (8192, 28672)]
_DECODE = [(m, n, k) for n, k in _LAYERS for m in (1, 16, 64)]
_GEMV = [Case("gemv", "gemv", (1,) * b, m, k) for m, k, b in [(7168, 16384, 1), (4096, 7168, 8), (7168, 2048, 4)]]

CASES = [
    *_GEMV,
    *(replace(case, suite="gemv-swizzled", swizzled=True) for case in _GEMV),
    *_dense("gemm", "gemm", [(128, 7168, 16384), (128, 4096, 7168), (128, 7168, 2048)]),
    *_dense("dual", "dual", [(256, 4096, 7168), (512, 4096, 7168), (256, 3072, 4096), (512, 3072, 7168)]),
    Case("grouped", "grouped", (80, 176, 128, 72, 64, 248, 96, 160), 4096, 7168),
    Case("grouped", "grouped", (40, 76, 168, 72, 164, 148, 196, 160), 7168, 2048),
    Case("grouped", "grouped", (192, 320), 3072, 4096),
    Case("grouped", "grouped", (128, 384), 4096, 1536),
    *_dense("decode", "gemm", _DECODE, "fp16"),
    *_dense("prefill", "gemm", [(m, n, k) for n, k in _LAYERS for m in (256, 2048)], "fp16"),
    *(
        Case("moe", "moe", (tokens,), inter, hidden, "bf16", experts=experts, topk=8)
        for hidden, inter, experts in [(7168, 2048, 256), (4096, 1536, 128), (2048, 512, 256)]
        for tokens in (1, 16, 256)
    ),
    *_dense("decode-bf16", "gemm", _DECODE, "bf16"),
]
SUITES = list(dict.fromkeys(case.suite for case in CASES))
