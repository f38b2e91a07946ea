"""Loading through transformers' quantiser interface.

transformers builds the model, and loads every tensor that stays wide, which reaches it dequantised. For the others it
only reserves memory, so that `device_map` counts them and gives them a device. Their layers are built afterwards.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.quantizers import HfQuantizer
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._runtime import Compute
from . import arithmetic, fusion
from .files import Description
from .placement import fp32_patterns, is_kept_in_fp32
from .plan import Plan
from .saving import Layout, write_producers_files_too

_METHOD = "libnvfp4"  # transformers has an "nvfp4" of its own, for Blackwell


@register_quantization_config(_METHOD)
class Request(QuantizationConfigMixin):  # type: ignore[misc]
    """Carries one load's inputs to the quantiser."""

    def __init__(self, make_plan: Callable[[nn.Module], Plan] | None = None, device: Any = None) -> None:
        self.quant_method, self.make_plan, self.device = _METHOD, make_plan, device
        self.state_dict: dict[str, Any] = {}

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": _METHOD}

    def __deepcopy__(self, _: Any) -> "Request":
        return self


@register_quantizer(_METHOD)
class Quantizer(HfQuantizer):  # type: ignore[misc]
    plan: Plan
    layout: Layout
    is_trainable = is_compileable = True

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def update_device_map(self, device_map: Any) -> Any:
        return device_map or {"": self.quantization_config.device}

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        request = self.quantization_config
        with torch.device("cpu"):
            plan = self.plan = request.make_plan(model)
        for route in plan.routes:
            request.state_dict |= {route.target: route} if route.respelled else {one.name: one for one in route.sources}
        _untie(model, plan)
        model._keep_in_fp32_modules_strict, model._keep_in_fp32_modules = fp32_patterns(model, plan.dtype), set()
        for name, placement in plan.placements.items():
            module = model.get_submodule(name)
            for leaf in placement.weights:  # still there for the model's initialiser, but on meta for good
                setattr(module, leaf, module._parameters.pop(leaf).data)
            size = sum(matrix.nbytes for matrix in placement.matrices.values())
            module.register_buffer("reserved", torch.empty(size, dtype=torch.uint8, device="meta"), persistent=False)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[Any, dict[str, str]]:
        if getattr(model, "_hf_peft_config_loaded", False):
            return None, {}
        model._weight_conversions = []  # the layout has done them
        with torch.device("cpu"):
            return self.layout.state_dict(model), {}


def _untie(model: Any, plan: Plan) -> None:
    """A head that has NVFP4 weights of its own."""
    for name in plan.replaced & getattr(model, "all_tied_weights_keys", {}).keys():
        del model.all_tied_weights_keys[name]
        model._tied_weights_keys = {head: source for head, source in model._tied_weights_keys.items() if head != name}


def _set(model: nn.Module, items: Mapping[str, Any]) -> None:
    for name, value in items.items():
        parent, _, leaf = name.rpartition(".")
        setattr(model.get_submodule(parent), leaf, value)


def _install(
    model: Any, plan: Plan, layers: dict[str, nn.Module], changes: list[Callable[[], None]], description: Description
) -> None:
    for name, layer in layers.items():
        layer.train(model.get_submodule(name).training)
    _set(model, layers)
    for change in changes:
        change()
    model.requires_grad_(False)
    if isinstance(model, PreTrainedModel):
        model.hf_quantizer = Quantizer(Request())
        layout = model.hf_quantizer.layout = Layout(model, plan, description)
        for module in model.modules():
            if isinstance(module, PreTrainedModel):
                vars(module.config).pop("quantization_config", None)
                module.config._is_quantized = True
        layout.describe(model.config)
        model.is_quantized = False  # or transformers would refuse .half(), which these layers survive
        if layout.description.files:
            write_producers_files_too(model)
    plan.report()


def build_model(
    model_class: Any,
    config: Any,
    request: Request,
    description: Description,
    compute: Compute | None,
    options: dict[str, Any],
) -> tuple[Any, dict[str, Any]]:
    model, info = model_class.from_pretrained(
        None,
        config=config,
        state_dict=request.state_dict,
        quantization_config=request,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # they are refused below, as versions differ in what they raise
        **options,
    )
    plan: Plan = model.hf_quantizer.plan
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    plan.require_complete(shapes | {name: shape for name, shape, _ in info["mismatched_keys"]}, info["missing_keys"])
    layers = {}
    for name, placement in plan.placements.items():
        old = model.get_submodule(name)
        hook, device = getattr(old, "_hf_hook", None), old._buffers.pop("reserved").device
        if getattr(hook, "offload", False):
            raise ValueError(f"device_map offloads {name}, but NVFP4 layers must stay on a GPU")
        layers[name] = placement.build(old._parameters, device, plan.dtype)
        if hook:
            from accelerate.hooks import add_hook_to_module

            add_hook_to_module(layers[name], hook)
    arithmetic.assign(layers, plan, compute)
    _install(model, plan, layers, fusion.prepare(model, layers), description)
    return model, info


def fill_model(model: nn.Module, plan: Plan, description: Description, device: torch.device) -> None:
    """transformers fills a model as it goes, so for one that must survive a failure, everything is made first."""
    targets = {name: one for name, one in model.state_dict(keep_vars=True).items() if name not in plan.replaced}
    values: dict[str, Any] = {}
    for route in plan.routes:
        for name, value in route.convert(lambda source: source.read()).items():
            if (target := targets.get(name)) is not None:
                is_wide = target.is_floating_point() and is_kept_in_fp32(model, name, plan.dtype)
                value = value.to(device, torch.float32 if is_wide else target.dtype, copy=True)
                values[name] = nn.Parameter(value, requires_grad=False) if isinstance(target, nn.Parameter) else value
    tied = {id(targets[name]): value for name, value in values.items()}
    values |= {name: tied[id(one)] for name, one in targets.items() if name not in values and id(one) in tied}
    plan.require_complete({name: value.shape for name, value in values.items()}, targets.keys() - values.keys())
    for name, buffer in model.named_buffers():
        if buffer.is_meta and name not in values:
            raise ValueError(
                f"{name} is on the meta device, and no checkpoint holds it; build the model's buffers for real"
            )
    layers = {}
    for name, placement in plan.placements.items():
        biases = {
            leaf: values.pop(f"{name}.{leaf}")
            for leaf in model.get_submodule(name)._parameters
            if f"{name}.{leaf}" in values
        }
        layers[name] = placement.build(biases, device, plan.dtype)
    arithmetic.assign(layers, plan, None)
    changes = fusion.prepare(model, layers)

    _untie(model, plan)
    _set(model, values)
    _install(model, plan, layers, changes, description)
    model.to(device)
