"""On a GPU: `vllm serve` with no flag of ours, against transformers on the dequantised weights.

$NVFP4_MODELS names more checkpoints to serve, such as those of python/checks/prepare.py, separated by ':'.
"""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import offline  # noqa: F401
import pytest
import tiny
import torch
import transformers

STEPS = 32
START_SECONDS = 900
OPTIONS = {
    "--host": "127.0.0.1",
    "--max-model-len": "256",
    "--max-num-seqs": "4",
    "--gpu-memory-utilization": "0.02",
    "--kv-cache-memory-bytes": str(64 << 20),
    "--kernel-config": '{"enable_flashinfer_autotune": false, "enable_jit_warmup": false}',
    "--compilation-config": '{"cudagraph_capture_sizes": [1]}',
}
STORY = "Once upon a time, in a small village at the foot of a mountain, there lived an old man who kept bees. One day"


def post(port, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read().decode()
    assert response.status == 200, text
    return json.loads(text)["choices"][0]


def complete(folder, prompt, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [word for pair in OPTIONS.items() for word in pair]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", folder, "--port", str(port), *options]
    body = {"prompt": prompt, "max_tokens": STEPS, "temperature": 0, "ignore_eos": True}
    body |= {"logprobs": 0, "prompt_logprobs": 0, "return_token_ids": True}
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + START_SECONDS
        while "Application startup complete" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-6000:]
            time.sleep(0.5)
        return post(port, body)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def assert_served_as_the_twin(folder, twin, prompt, log):
    reply = complete(folder, prompt, log)
    ids = torch.tensor(prompt + reply["token_ids"])
    prompted = [
        ranked[str(token)]["logprob"] for ranked, token in zip(reply["prompt_logprobs"][1:], prompt[1:], strict=True)
    ]
    got = torch.tensor(prompted + reply["logprobs"]["token_logprobs"])

    exact, noisy = (tiny.logits(twin, ids, dtype)[:-1].log_softmax(-1) for dtype in (torch.float32, torch.bfloat16))
    expected = exact.gather(1, ids[1:, None])[:, 0]
    error, noise = (got - expected).abs().mean(), (noisy.gather(1, ids[1:, None])[:, 0] - expected).abs().mean()
    shortfalls = (exact.amax(-1) - expected)[-STEPS:]
    print(f"\n{folder}: log-probabilities are off by {error:.4f}, and transformers' in bf16 by {noise:.4f}")
    print(f"{(shortfalls == 0).sum()} of {STEPS} tokens are fp32's choice: {reply['text']!r}")
    assert error < 2 * noise
    # Another token may win only where bf16 cannot tell the two apart.
    assert (shortfalls <= 2 * (noisy - exact).abs().amax(-1)[-STEPS:]).all()


@pytest.mark.parametrize(
    ("architecture", "producer", "layers"),
    [("qwen3", "modelopt", 9), ("qwen3_moe", "compressed-tensors", 8), ("qwen3_moe", tiny.MIXED, 4)],
)
def test_a_tiny_model_with_unequal_shard_scales(gpu, tmp_path, architecture, producer, layers):
    folder, log = tiny.write(tmp_path / "model", architecture, producer, head_dim=128), tmp_path / "server.log"
    assert_served_as_the_twin(folder, folder / "twin", torch.randint(tiny.VOCABULARY, (96,)).tolist(), log)
    assert f"runs {layers} of {layers} NVFP4 layers" in log.read_text()


@pytest.mark.parametrize("folder", list(filter(None, os.environ.get("NVFP4_MODELS", "").split(":"))))
def test_a_real_model(gpu, tmp_path, folder):
    prompt, log = transformers.AutoTokenizer.from_pretrained(folder).encode(STORY), tmp_path / "server.log"
    assert_served_as_the_twin(folder, tiny.dequantised(Path(folder), tmp_path / "twin"), prompt, log)
    assert "NVFP4 layers (" in log.read_text()
    assert "nvfp4 leaves" not in log.read_text()
