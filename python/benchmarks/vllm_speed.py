"""Decode and prefill speed of whole models in vLLM, on nvfp4 and on vLLM's own kernels for NVFP4.

The weights are random and the same for every backend. A model's engines start together, and are timed one at a time.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import statistics
import tempfile
import time
import zlib
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

OURS, PEERS = ("nvfp4", "nvfp4-fp8"), ("marlin", "humming")
BACKENDS = (*OURS, *PEERS)
BATCHES, LENGTHS = (1, 8, 32), (256, 520, 2048)
GRAPH_SIZES = (*BATCHES, 256)
PROMPT, FEW_STEPS, STEPS = 32, 4, 64
VOCABULARY = 151936

_QWEN3 = {"num_attention_heads": 32, "head_dim": 128, "vocab_size": VOCABULARY, "tie_word_embeddings": False}
MODELS: dict[str, dict[str, Any]] = {
    "Qwen3-8B": _QWEN3
    | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "num_hidden_layers": 36}
    | {"hidden_size": 4096, "intermediate_size": 12288, "num_key_value_heads": 8},
    "Qwen3-30B-A3B": _QWEN3
    | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_hidden_layers": 48}
    | {"hidden_size": 2048, "moe_intermediate_size": 768, "num_key_value_heads": 4}
    | {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
}
_QUANTISATION = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head", "*.mlp.gate"]}
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}


def load_random_weights(_loader: object, model: Any, _config: object) -> None:
    """Of ordinary sizes. vLLM's own dummy weights have negative block scales."""
    import torch

    for name, parameter in model.named_parameters():
        torch.manual_seed(zlib.crc32(name.encode()))
        data = parameter.data
        if data.dtype == torch.uint8:
            data.random_(0, 256)
        elif data.dtype == torch.float8_e4m3fn:
            data.view(torch.uint8).random_(0x68, 0x78)
        elif "scale" in name or "norm" in name:
            data.fill_(2.0**-16 if "scale" in name else 1)
        else:
            data.normal_(0, 1 if "embed" in name else 0.02)


class Engine:
    def __init__(self, folder: Path, backend: str) -> None:
        import vllm
        from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

        DummyModelLoader.load_weights = load_random_weights
        chosen = {} if backend in OURS else {"linear_backend": backend, "moe_backend": backend}
        self._sampling = vllm.SamplingParams
        self._llm = vllm.LLM(
            str(folder),
            skip_tokenizer_init=True,
            dtype="bfloat16",
            load_format="dummy",
            max_model_len=max(LENGTHS) + 256,
            max_num_seqs=max(BATCHES),
            max_num_batched_tokens=max(LENGTHS),
            enable_prefix_caching=False,
            gpu_memory_utilization=0.02,  # only a check of what is free, once the cache's size is given
            kv_cache_memory_bytes=768 << 20,
            kernel_config={"enable_flashinfer_autotune": False, "enable_jit_warmup": False, **chosen},
            compilation_config={"cudagraph_capture_sizes": list(GRAPH_SIZES)},
        )
        if backend in OURS:
            import nvfp4

            if not any(nvfp4.counters()):
                raise SystemExit("the plug-in took no layer; is the package installed?")

    def generate(self, batch: int, length: int, steps: int, seed: int = 0, **options: int) -> tuple[float, Any]:
        draw = random.Random(seed)
        prompts = [{"prompt_token_ids": draw.choices(range(VOCABULARY), k=length)} for _ in range(batch)]
        sampling = self._sampling(temperature=0, max_tokens=steps, ignore_eos=True, detokenize=False, **options)
        start = time.perf_counter()
        outputs = self._llm.generate(prompts, sampling, use_tqdm=False)
        return time.perf_counter() - start, outputs

    def logprobs(self) -> list[float]:
        (output,) = self.generate(1, 128, 1, prompt_logprobs=0)[1]
        pairs = zip(output.prompt_logprobs[1:], output.prompt_token_ids[1:], strict=True)
        return [ranked[token].logprob for ranked, token in pairs]

    def warm_up(self) -> None:
        for batch, length in (*((batch, PROMPT) for batch in BATCHES), *((1, length) for length in LENGTHS)):
            self.generate(batch, length, FEW_STEPS)

    def decode_rate(self, batch: int, seed: int) -> float:
        """The difference of two runs leaves the prefill out."""
        long, short = (self.generate(batch, PROMPT, FEW_STEPS + steps, seed)[0] for steps in (STEPS, 0))
        return batch * STEPS / (long - short)

    def measure(self) -> dict[str, list[float]]:
        self.warm_up()
        return {
            "decode": [statistics.median(self.decode_rate(batch, seed) for seed in range(3)) for batch in BATCHES],
            "prefill": [1e3 * statistics.median(self.generate(1, n, 1, seed)[0] for seed in range(9)) for n in LENGTHS],
        }


def serve_parent(parent: Connection, folder: Path, backend: str) -> None:
    log = os.open(folder / f"{backend}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(_ENVIRONMENT, NVFP4_VLLM="on" if backend in OURS else "off")
    os.environ["NVFP4_COMPUTE"] = "fp8" if backend == "nvfp4-fp8" else "exact"
    engine = Engine(folder, backend)
    engine.warm_up()
    parent.send(engine.logprobs())
    parent.recv()
    parent.send(engine.measure())
    parent.recv()


def compare(folder: Path, backends: list[str], pause: bool) -> dict[str, dict[str, list[float]]]:
    context, pipes, engines, results = multiprocessing.get_context("spawn"), {}, [], {}
    for backend in backends:
        pipes[backend], theirs = context.Pipe()
        engines.append(context.Process(target=serve_parent, args=(theirs, folder, backend)))
        engines[-1].start()
        theirs.close()
    try:
        for backend, pipe in pipes.items():
            try:
                results[backend] = {"logprobs": pipe.recv()}
            except EOFError:
                print(f"{backend} did not start; see {folder / backend}.log", flush=True)
        if pause:
            input("The engines are ready. Press Enter to time them.\n")
        for backend, result in results.items():
            pipes[backend].send(None)
            result |= pipes[backend].recv()
    finally:
        for engine in engines:
            engine.kill()
            engine.join()
    return results


def report(model: str, results: dict[str, dict[str, list[float]]]) -> None:
    columns = [*(f"Tokens/s, batch {batch}" for batch in BATCHES), *(f"ms, {length} tokens" for length in LENGTHS)]
    print(f"\n| {model} |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for backend, result in results.items():
        cells = [*(f"{rate:.0f}" for rate in result["decode"]), *(f"{ms:.1f}" for ms in result["prefill"])]
        print(f"| {backend} |", " | ".join(cells), "|")
    peers = {backend: result for backend, result in results.items() if backend in PEERS}
    ours = {backend: result for backend, result in results.items() if backend in OURS and peers}
    for name, own in ours.items():
        ratios = [rate / max(peer["decode"][i] for peer in peers.values()) for i, rate in enumerate(own["decode"])]
        ratios += [min(peer["prefill"][i] for peer in peers.values()) / ms for i, ms in enumerate(own["prefill"])]
        print(f"| {name} over the better peer |", " | ".join(f"{ratio:.2f}" for ratio in ratios), "|")
    for (name, own), (backend, peer) in itertools.product(ours.items(), peers.items()):
        gap = statistics.mean(abs(a - b) for a, b in zip(own["logprobs"], peer["logprobs"], strict=True))
        print(f"\nA prompt's log-probabilities differ by {gap:.3f} on average between {name} and {backend}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=["nvfp4", *PEERS])
    parser.add_argument("--folder", type=Path, help="for the configs, logs and results.json (a new temporary one)")
    parser.add_argument("--pause", action="store_true", help="wait for Enter before timing, to free the GPU first")
    options = parser.parse_args()
    root, complete = options.folder or Path(tempfile.mkdtemp()), True
    for model in options.models:
        folder = root / model
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(MODELS[model] | {"quantization_config": _QUANTISATION}))
        results = compare(folder, options.backends, options.pause)
        (folder / "results.json").write_text(json.dumps(results))
        report(model, results)
        complete &= len(results) == len(options.backends)
    raise SystemExit(not complete)


if __name__ == "__main__":
    main()
