"""Has vLLM take the CPU for an A100, so that it builds and loads models as it would there, for the simulator to run.

Plain PyTorch replaces its GPU kernels for attention, routing and sharded embeddings. All else is vLLM's own code.
"""

# ruff: noqa: E402

import contextlib
import os
import sys

import offline  # noqa: F401
import torch
import vllm.platforms
from vllm.platforms.interface import DeviceCapability

# vLLM's kernels name functions that the simulated driver lacks, and never get to call them.
_flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)
from vllm.platforms.cuda import NonNvmlCudaPlatform

sys.setdlopenflags(_flags)


class Platform(NonNvmlCudaPlatform):
    device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    capability = DeviceCapability(8, 0)

    get_device_capability = classmethod(lambda cls, device_id=0: cls.capability)
    get_device_name = classmethod(lambda cls, device_id=0: "Simulated")
    get_device_total_memory = classmethod(lambda cls, device_id=0: 80 << 30)
    num_compute_units = classmethod(lambda cls, device_id=0: 4)
    device_count = classmethod(lambda cls: 2)
    is_integrated_gpu = classmethod(lambda cls, device_id=0: False)
    is_pin_memory_available = classmethod(lambda cls: False)
    is_cuda_alike = classmethod(lambda cls: False)  # whatever asks goes on to use streams
    get_device_communicator_cls = vllm.platforms.Platform.get_device_communicator_cls


vllm.platforms._current_platform = Platform()

from vllm import _custom_ops, distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.models import registry


def _attend(self, query, key, value, *_, **__):
    heads = (one.reshape(len(one), -1, self.head_size).transpose(0, 1).float() for one in (query, key, value))
    mixed = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    return mixed.transpose(0, 1).flatten(1).to(query.dtype)


def _route(weights, ids, _, logits, renormalize=False, **__):
    chosen, indices = logits.float().softmax(-1).topk(ids.shape[1])
    weights.copy_(chosen / chosen.sum(-1, keepdim=True) if renormalize else chosen)
    ids.copy_(indices)


def _embed(ids, weight, start, end, *_):
    return weight[(ids - start).clamp(0, len(weight) - 1)] * ((ids >= start) & (ids < end))[:, None]


_custom_ops.vocab_parallel_embedding = _embed
Attention.forward = _attend
_custom_ops.topk_softmax = _route
registry._run_in_subprocess = lambda function: function()
torch.accelerator.empty_cache = lambda: None


def config(folder, **options):
    options = {"compilation_config": {"mode": 0, "custom_ops": ["none"]}} | options
    arguments = EngineArgs(str(folder), skip_tokenizer_init=True, enforce_eager=True, max_model_len=64, **options)
    return arguments.create_engine_config()


@contextlib.contextmanager
def rank_of(vllm_config, store, rank=0):
    """What a worker sets up before it builds a model."""
    size = vllm_config.parallel_config.tensor_parallel_size
    with set_current_vllm_config(vllm_config):
        distributed.init_distributed_environment(size, rank, f"file://{store}", rank, "gloo")
        distributed.initialize_model_parallel(size)
        try:
            yield
        finally:
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()


def load(vllm_config):
    return get_model(vllm_config=vllm_config)


def logits(model, vllm_config, ids):
    with torch.inference_mode(), set_forward_context(None, vllm_config, num_tokens=len(ids)):
        return model.compute_logits(model(input_ids=ids, positions=torch.arange(len(ids))))


def problems(records):
    """Those that the package planned, from its log."""
    return {record.args[0] for record in records if record.msg == "planned %s"}
