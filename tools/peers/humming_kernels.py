"""The configurations of Humming that are tried on a case, and their compilation."""

import functools
import hashlib
import json
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import humming
import torch
from humming.config import ComputeConfig, TuningConfig
from humming.jit.compiler import Compiler
from humming.kernel.humming import HummingKernel
from humming.schema import HummingWeightSchema
from humming.transform import prepare_layer_config
from humming.tune import get_heuristics_config
from humming.tune.raster import raster_group_m_for_config
from humming.utils.cpu import get_available_cpu_count
from humming.utils.smem import fits_device_smem

from cases import Case
from operands import TYPES

# A kernel is {"gemm_type": ..., "tuning": {...}}. An MoE layer has two stages, and anything else has one.
Kernel = dict[str, Any]

NVFP4 = HummingWeightSchema(
    b_dtype="float4e2m1", bs_dtype="float8e4m3", weight_scale_group_size=16, weight_scale_2_type="tensor"
)
MOST_TOKENS_FOR_MMA = 32


def layers(case: Case) -> list[Any]:
    shapes = [(case.weight_rows, case.k)] + ([(case.k, case.n)] if case.op == "moe" else [])
    experts = case.matrices if case.matrices > 1 else 0
    dtype = TYPES[case.output_type]
    return [_layer(n, k, experts, dtype) for n, k in shapes]


@functools.cache
def _layer(n: int, k: int, experts: int, dtype: torch.dtype) -> Any:
    padding = {"pad_n_to_multiple": 256, "pad_k_to_multiple": 128}  # as in vLLM
    return prepare_layer_config(n, k, NVFP4, num_experts=experts, torch_dtype=dtype, **padding)


def _tile(mma: str, block: tuple[int, int, int], warp_n: int, warp_k: int, ctas: int, **more: Any) -> dict[str, Any]:
    tile = {"mma_type": mma, "block_shape": block, "warp_shape": (block[0], warp_n, warp_k)}
    return tile | {"num_stages": 4, "num_ctas_per_sm": ctas, "use_stream_k": True} | more


def _few_token_tiles(m: int, loads: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        _tile("mma", (m, 256, 128), 64, 64, 2),
        _tile("wgmma", (m, 256, 128), 64, 64, 2),
        _tile("mma", (m, 128, 128), 64, 32, 2),
        _tile("mma", (m, 128, 256), 64, 64, 1),
        _tile("wgmma", (m, 256, 128), 32, 64, 1, **loads),
        _tile("mma", (m, 128, 64), 64, 32, 4),
        _tile("mma", (m, 64, 256), 64, 32, 1, use_stream_k=False),
        _tile("wgmma", (m, 128, 128), 32, 64, 2, **loads),
        _tile("mma", (m, 256, 64), 64, 32, 3),
    ]


def _many_token_tiles(m: int, loads: dict[str, Any]) -> list[dict[str, Any]]:
    """`m` is the tokens of one matrix."""
    tall = min(m, 128)
    overlapped = {"smem_reuse_mode": "none", "producer_stage_unroll": 1, "wgmma_split_issue_wait": True}
    tiles = [
        _tile("wgmma", (tall, 256, 64), 32, 64, 1, **loads),
        _tile("wgmma", (tall, 256, 64), 32, 64, 1, **loads, use_stream_k=False),
        _tile("wgmma", (tall, 128, 64), 32, 64, 2, **loads),
        _tile("wgmma", (tall, 128, 128), 32, 64, 1, **loads),
        _tile("wgmma", (tall, 256, 64), 32, 64, 1, **loads, **overlapped),
        _tile("wgmma", (tall, 128, 64), 32, 64, 1, **loads, **overlapped),
        _tile("wgmma", (64, 128, 128), 32, 64, 1, **loads, use_stream_k=False),
        _tile("wgmma", (64, 256, 64), 32, 64, 1, **loads),
    ]
    if m >= 256:
        tiles.insert(2, tiles[1] | {"multi_cast_size_a": 2})
    return tiles


def _candidates(case: Case, layer: Any) -> Iterator[Kernel]:
    """Humming's own choice first, then changes to it, then other tiles, in falling order of promise."""
    gemm_type = "indexed" if case.op == "moe" else "grouped_contiguous" if case.matrices > 1 else "dense"
    rows = sum(case.tokens) * case.topk
    default = get_heuristics_config(layer, shape_m=rows, gemm_type=gemm_type)
    yield {"gemm_type": gemm_type, "tuning": default}
    if gemm_type == "grouped_contiguous":
        yield {"gemm_type": "indexed", "tuning": get_heuristics_config(layer, shape_m=rows, gemm_type="indexed")}

    tunings = [default | {"use_stream_k": not default.get("use_stream_k", True)}, default | {"num_stages": 6}]
    loads = {} if gemm_type == "indexed" else {"use_warp_spec": True, "use_tma": True}
    if default["block_shape"][0] <= MOST_TOKENS_FOR_MMA:
        tiles = _few_token_tiles(default["block_shape"][0], loads)
    else:
        tiles = _many_token_tiles(8 * math.ceil(max(case.tokens) / 8), loads)
    for tile in tiles:
        cluster = tile.get("multi_cast_size_a", 1)
        if gemm_type == "dense":
            tile["raster_group_m"] = raster_group_m_for_config(layer, tile["block_shape"], cluster)
        elif "raster_group_m" in default:
            tile["raster_group_m"] = default["raster_group_m"]
        if cluster == 1 or gemm_type == "dense":
            tunings.append(tile)
    for tuning in tunings:
        yield {"gemm_type": gemm_type, "tuning": tuning}


def _publish(path: Path, data: bytes) -> None:
    """Whole or not at all, since other threads and runs may share the folder."""
    partial = path.with_suffix(f".{time.monotonic_ns()}")
    partial.write_bytes(data)
    partial.replace(path)


def _name_for(*facts: object) -> str:
    return hashlib.sha256(repr((humming.__version__, *facts)).encode()).hexdigest()[:32]


def _served(case: Case, layer: Any, folder: Path) -> Kernel:
    """What vLLM runs: it looks the count up in Humming's table of defaults for the layer."""
    gemm_type = "indexed" if case.op == "moe" else "dense"
    rows = sum(case.tokens) * case.topk
    # An MoE layer's table takes seconds to make.
    kept = folder / f"{_name_for(torch.cuda.get_device_name(0), layer.to_str())}.json"
    if not kept.exists():
        _publish(kept, json.dumps(get_heuristics_config(layer, gemm_type=gemm_type)).encode())
    table = json.loads(kept.read_text())
    return {"gemm_type": gemm_type, "tuning": next(tuning for above, most, tuning in table if above < rows <= most)}


def kernels(case: Case, layer: Any, limit: int) -> list[Kernel]:
    """The first `limit` distinct candidates that fit the layer and the GPU."""
    distinct: dict[str, Kernel] = {}
    for kernel in _candidates(case, layer):
        fields = {key: value for key, value in kernel["tuning"].items() if key not in ("num_sms", "use_f16_accum")}
        tuning, compute = TuningConfig(**fields), ComputeConfig(gemm_type=kernel["gemm_type"])
        _, block_n, block_k = tuning.block_shape
        divides = layer.shape_n % (block_n * tuning.multi_cast_size_a) == 0 and layer.shape_k % block_k == 0
        if not distinct or (divides and fits_device_smem(layer, compute, tuning)):
            distinct.setdefault(repr((tuning, kernel["gemm_type"])), kernel)
    return list(distinct.values())[:limit]


def config_texts(kernel: Kernel) -> dict[str, str]:
    return {
        "compute_config": json.dumps({"gemm_type": kernel["gemm_type"]}),
        "tuning_config": json.dumps(kernel["tuning"]),
    }


def compile_all(
    cases: list[Case], limit: int, seconds: float, folder: Path
) -> dict[Case, list[list[tuple[Kernel, str | None]]]]:
    """For each stage of each case, its kernels and why each cannot be used. Every default is compiled first."""
    deadline = time.monotonic() + seconds

    def compile_one(layer: str, compute: str, tuning: str, rank: int) -> str | None:
        if rank > 0 and time.monotonic() > deadline:
            return "no time was left to compile it"
        try:
            HummingKernel.prepare_kernels(layer, compute, tuning, device=0)
        except Exception as error:  # it refuses a configuration with any kind of exception
            return f"not compiled: {error!r}"
        return None

    def tried(case: Case, layer: Any) -> list[Kernel]:
        return [_served(case, layer, folder)] if case.swept else kernels(case, layer, limit)

    stages = {case: [(layer, tried(case, layer)) for layer in layers(case)] for case in cases}
    with ThreadPoolExecutor(get_available_cpu_count()) as pool:
        submit = functools.cache(pool.submit)  # cases share kernels, and a second thread would only wait for the first
        faults = {
            (case, stage, rank): submit(compile_one, layer.to_str(), *config_texts(options[rank]).values(), rank)
            for rank in range(limit)
            for case in cases
            for stage, (layer, options) in enumerate(stages[case])
            if rank < len(options)
        }
    return {
        case: [
            [(kernel, faults[case, stage, rank].result()) for rank, kernel in enumerate(options)]
            for stage, (_, options) in enumerate(stages[case])
        ]
        for case in cases
    }


def keep_cubins_in(folder: Path) -> None:
    """Humming's own cache is keyed on paths and file times, so it cannot move to another machine. This one can."""
    compile_afresh = Compiler.compile.__func__

    def compile_or_reuse(compiler: Any, /, code: str, sm_version: str, kernel_expr: str, **options: Any) -> str:
        cubin = folder / f"{_name_for(sm_version, kernel_expr, code)}.cubin"
        if not cubin.exists():
            built = compile_afresh(compiler, code, sm_version, kernel_expr, **options)
            _publish(cubin, Path(built).read_bytes())
        return str(cubin)

    Compiler.compile = classmethod(compile_or_reuse)


def silu_and_multiply(both: torch.Tensor, output: torch.Tensor) -> None:
    """Humming's fused activation, for rows that hold a gate's half and then an up projection's."""
    silu = "a / (1.0f + __expf(-a)) * b"
    humming.ops.process_input(both, outputs=output, activation_type="binary_split", activation_impl=silu)
