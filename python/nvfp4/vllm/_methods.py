"""Mixed into vLLM's own quantisation methods, whose `create_weights` leaves the weights in the checkpoint's layout."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from vllm.model_executor.utils import move_parameter, set_weight_attrs

from .. import _input_scales
from .._abi import Error
from .._functions import dual, linear, moe
from .._planning import plan
from . import _epilogues, _gated, _ledger, compute, logger

_How = Callable[..., Any]  # `_now` or `plan`


def _now(function: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
    return function(*arguments, **keywords)


def _one_token(width: int, dtype: torch.dtype) -> Tensor:
    return torch.empty(1, width, dtype=dtype, device="meta")


class _Spelling(NamedTuple):
    values: str
    global_scale: str  # also how the keywords of nvfp4's functions end
    input_scale: str

    @property
    def divides(self) -> bool:
        return self == _COMPRESSED_TENSORS


_MODELOPT = _Spelling("weight", "scale_2", "input_scale")
_COMPRESSED_TENSORS = _Spelling("weight_packed", "global_scale", "input_global_scale")


@functools.cache
def _warn_of_exact_layers() -> None:
    logger.warning("nvfp4 keeps exact arithmetic in the layers that have no usable input scale")


def _keep(layer: Any, name: str, tensor: Tensor) -> None:
    """At an address that a reload leaves as it is."""
    if hasattr(layer, name):
        getattr(layer, name).copy_(tensor)
    else:
        layer.register_buffer(name, tensor, persistent=False)


class Nvfp4:
    """vLLM's start-up log names this class as the layer's backend."""


@functools.cache
def _mixed(bases: tuple[type, type]) -> type:
    # vLLM's weight loaders branch on the name of the method's class, so it must stay.
    return type(bases[1].__name__, bases, {})


class Method(abc.ABC):
    PREFIXES: tuple[str, ...]  # of each weight's parameters

    supports_pre_processed_weights = False

    _name: str
    _settings: dict[str, Any]  # keywords of every product
    _spelling: _Spelling
    _operation: str | None = None
    _input_scales: tuple[str, ...] = ()  # their keywords

    @classmethod
    def objection_to_config(cls, layer: Any) -> str | None:
        return None

    @classmethod
    def adopt(cls, method: Any, name: str) -> None:
        bases: Any = cls, type(method)
        method.__class__ = _mixed(bases)
        method._name, method._settings = name, {"compute": compute(), "constant_weights": True}

    @abc.abstractmethod
    def _prepare(self, layer: Any) -> str:
        """Plans, and returns the operation's name. Raises if the layer cannot run."""

    @abc.abstractmethod
    def _matrices(self, layer: Any, values: Tensor) -> Callable[[list[int]], Tensor]:
        """From a global scale's index to values that include all of those that it scales."""

    def _global_scales(self, layer: Any, prefix: str = "") -> Tensor:
        scales: Tensor = getattr(layer, f"{prefix}weight_{self._spelling.global_scale}")
        return scales

    def create_weights(self, layer: Any, *arguments: Any, **keywords: Any) -> None:
        if self._settings["compute"] == "fp4":
            self.use_global_sf = False  # input scales for this rank's experts alone
        super().create_weights(layer, *arguments, **keywords)  # type: ignore[misc]
        vars(self).pop("supports_pre_processed_weights", None)
        self._spelling = _COMPRESSED_TENSORS if hasattr(layer, f"{self.PREFIXES[0]}weight_packed") else _MODELOPT
        for prefix in self.PREFIXES:
            self._global_scales(layer, prefix).data.fill_(torch.nan)
            if self._settings["compute"] == "fp4" and hasattr(layer, prefix + self._spelling.input_scale):
                getattr(layer, prefix + self._spelling.input_scale).data.zero_()

    def _take_input_scales(self, layer: Any) -> None:
        found = {}
        for prefix, operand in zip(self.PREFIXES, ("x", "down_x"), strict=False):
            scales = getattr(layer, prefix + self._spelling.input_scale, torch.zeros(1)).data
            rows = scales.reshape(len(scales) if prefix else 1, -1)
            if (widest := _input_scales.widest(rows, self._spelling.divides)) is not None:
                found[f"{operand}_{self._spelling.global_scale}"] = widest
        if len(found) == len(self.PREFIXES):
            for keyword, scales in found.items():
                _keep(layer, f"nvfp4_{keyword}", scales)
            self._input_scales = tuple(found)
        elif self._operation is None:
            _warn_of_exact_layers()
            self._settings["compute"] = "exact"
        else:
            raise ValueError("the new weights have no usable input scale")

    def _common(self, layer: Any) -> dict[str, Any]:
        return self._settings | {keyword: getattr(layer, f"nvfp4_{keyword}") for keyword in self._input_scales}

    def _check_scales(self, layer: Any, prefix: str, has_shards: bool) -> None:
        """Also fills in the global scales that a checkpoint may rightly leave open."""
        if (getattr(layer, f"{prefix}weight_scale").data.view(torch.uint8) | 0x80).max() == 0xFF:
            raise ValueError(f"{prefix}weight_scale holds NaN, or was never loaded")
        scales = self._global_scales(layer, prefix).data
        if has_shards:  # a matrix that the checkpoint stores fused has one, which some loaders give to one shard
            least, most = scales.nan_to_num(torch.inf).amin(-1, True), scales.nan_to_num(-torch.inf).amax(-1, True)
            scales.copy_(torch.where(scales.isnan() & (least == most), most, scales))
        matrix = self._matrices(layer, getattr(layer, prefix + self._spelling.values).data)
        for index in (~scales.isfinite() | (scales == 0) & self._spelling.divides).nonzero().tolist():
            if (matrix(index) & 0x77).any():
                name = f"{prefix}weight_{self._spelling.global_scale}"
                raise ValueError(f"{name} holds {scales[tuple(index)].item()}, or was never loaded")
            scales[tuple(index)] = 1  # of a matrix of zeros

    def process_weights_after_loading(self, layer: Any) -> None:
        is_reloading = self._operation is not None
        try:
            for prefix in self.PREFIXES:
                self._check_scales(layer, prefix, has_shards=prefix != "w2_")
            if self._settings["compute"] == "fp4":
                self._take_input_scales(layer)
            self._operation = self._prepare(layer)
        except (TypeError, ValueError, Error) as error:
            if is_reloading:
                raise
            _ledger.leave(layer, self._name, str(error))
            self.__class__ = type(self).__bases__[1]
            self.process_weights_after_loading(layer)
            return
        for prefix in self.PREFIXES if self._spelling is _COMPRESSED_TENSORS else ():
            move_parameter(layer, f"{prefix}weight_packed", f"{prefix}weight")  # where the rest of vLLM looks
        if not is_reloading:
            vars(layer).pop("_input_quant_key", None)
            unused: Any = getattr(layer, "scheme", self)
            unused.kernel, unused.experts_cls = None, Nvfp4
            _ledger.take(layer, self._name, self._operation)


class Dense(Method):
    PREFIXES = ("",)

    _epilogue: _epilogues.Epilogue | None = None

    def _matrices(self, layer: Any, values: Tensor) -> Callable[[list[int]], Tensor]:
        return lambda index: values.split(layer.logical_widths)[index[0]]

    def _product(self, how: _How, layer: Any, x: Tensor, bias: Tensor | None) -> Any:
        values, scales = getattr(layer, self._spelling.values), self._global_scales(layer)
        ending = self._spelling.global_scale
        if self._epilogue is None:
            segments = tuple(layer.logical_widths) if len(layer.logical_widths) > 1 else ()
            keywords: dict[str, Any] = {f"weight_{ending}": scales, **self._common(layer)}
            return how(linear, x, values, layer.weight_scale, bias=bias, segments=segments, **keywords)
        (gate, up), (gate_scale, up_scale), factors = values.chunk(2), layer.weight_scale.chunk(2), scales.chunk(2)
        keywords = {f"gate_{ending}": factors[0], f"up_{ending}": factors[1]}
        if bias is not None:
            keywords["gate_bias"], keywords["up_bias"] = bias.chunk(2)
        return how(dual, x, gate, gate_scale, up, up_scale, **keywords, **self._epilogue, **self._common(layer))

    def _prepare(self, layer: Any) -> str:
        if self._operation is not None:
            return self._operation
        if getattr(layer, "is_bmm", False) or getattr(layer, "_retain_weight_for_gather", False):
            raise ValueError("the model reads this layer's weights itself")
        is_summed_over_ranks = hasattr(layer, "reduce_results") and layer.tp_rank > 0
        bias = None if is_summed_over_ranks or getattr(layer, "skip_bias_add", False) else getattr(layer, "bias", None)
        gating = _gated.find(layer)
        self._epilogue = gating.epilogue if gating else None
        self._product(plan, layer, _one_token(layer.input_size_per_partition, layer.params_dtype), bias)
        if gating:
            gating.remove_activation()
        return "dual" if gating else "linear"

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        return self._product(_now, layer, x if x.stride(-1) == 1 else x.contiguous(), bias)


class Experts(Method):
    """vLLM routes, runs the shared experts, and sums over the ranks."""

    PREFIXES = ("w13_", "w2_")

    is_monolithic = False
    topk_indices_dtype = torch.int32

    _epilogue: _epilogues.Epilogue

    @classmethod
    def objection_to_config(cls, layer: Any) -> str | None:
        config, parallel = layer.moe_config, layer.moe_config.moe_parallel_config
        if _epilogues.of_experts(layer) is None:
            numbers = {name: getattr(layer, f"swiglu_{name}") for name in ("limit", "alpha", "beta")}
            stated = "".join(f", {name} {value}" for name, value in numbers.items() if value is not None)
            return f"there is no kernel for the activation {layer.activation.value}{stated}"
        if config.is_lora_enabled:
            return "LoRA on experts needs vLLM's kernels"
        if parallel.enable_eplb or parallel.dp_size > 1 or parallel.pcp_size > 1 or parallel.is_sequence_parallel:
            return "experts that move, or tokens that travel between ranks, need vLLM's kernels"
        if config.require_partial_expert_execution:
            return "some of the experts are substituted"
        return None

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def create_weights(self, layer: Any, *arguments: Any, **keywords: Any) -> None:
        super().create_weights(layer, *arguments, **keywords)
        for prefix in self.PREFIXES if layer.moe_config.has_bias else ():  # vLLM's NVFP4 methods make none
            shape = getattr(layer, f"{prefix}weight_scale").shape[:2]
            bias = nn.Parameter(torch.zeros(shape, dtype=layer.params_dtype), requires_grad=False)
            layer.register_parameter(f"{prefix}bias", bias)
            set_weight_attrs(bias, {"weight_loader": keywords["weight_loader"]})

    def _matrices(self, layer: Any, values: Tensor) -> Callable[[list[int]], Tensor]:
        return lambda index: values[index[0]]

    def _by_shard(self, layer: Any, name: str, tensor: Tensor) -> None:
        """Keeps [experts, shards, ...] with its shards apart."""
        _keep(layer, name, tensor.transpose(0, 1).contiguous())

    def _product(self, how: _How, layer: Any, x: Tensor, ids: Tensor, route_weights: Tensor) -> Any:
        values, ending, _ = self._spelling
        up, up_scale, factors = (
            getattr(layer, f"w13_{values}"),
            layer.w13_weight_scale,
            layer.nvfp4_w13_factors.unbind(),
        )
        gate = gate_scale = None
        keywords = {f"up_{ending}": factors[-1], f"down_{ending}": self._global_scales(layer, "w2_"), **self._epilogue}
        if len(factors) == 2:
            keywords[f"gate_{ending}"] = factors[0]
            if "interleaved" not in keywords:
                (gate, up), (gate_scale, up_scale) = up.chunk(2, 1), up_scale.chunk(2, 1)
        if layer.moe_config.has_bias:
            keywords |= {"up_bias": layer.nvfp4_w13_biases[-1], "down_bias": layer.w2_bias}
            if gate is not None:
                keywords["gate_bias"] = layer.nvfp4_w13_biases[0]
        return how(
            moe,
            *(x, ids, route_weights, gate, gate_scale, up, up_scale),
            *(getattr(layer, f"w2_{values}"), layer.w2_weight_scale),
            route_on_input=layer.apply_router_weight_on_input,
            expert_map=layer.expert_map,
            **keywords,
            **self._common(layer),
        )

    def _prepare(self, layer: Any) -> str:
        if layer.moe_config.use_deferred_moe_finalize:
            raise ValueError("the model adds up its experts' outputs itself")
        self._epilogue = _epilogues.of_experts(layer) or {}
        self._by_shard(layer, "nvfp4_w13_factors", self._global_scales(layer, "w13_").data)
        if layer.moe_config.has_bias:
            shards = 1 if "interleaved" in self._epilogue else len(layer.nvfp4_w13_factors)
            self._by_shard(layer, "nvfp4_w13_biases", layer.w13_bias.data.unflatten(1, (shards, -1)))
        ids, route_weights = (_one_token(layer.top_k, dtype) for dtype in (torch.int32, torch.float32))
        self._product(plan, layer, _one_token(layer.hidden_size, layer.moe_config.in_dtype), ids, route_weights)
        return "moe"

    def apply(self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, *_: Any, **__: Any) -> Any:
        return self._product(_now, layer, x, topk_ids.int(), topk_weights.float())
