"""Puts a checkpoint into a Hugging Face model. transformers and safetensors are imported only when called."""

import copy
import functools
import os
from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import nn

from .._modules import Quantized
from .._operands import HALF_TYPES, require_choice, require_dtype
from .._runtime import Compute
from . import files
from .stored import Nvfp4, Stored, gather
from .vocabulary import WORDS

_AUTO_CLASSES = ("AutoModelForCausalLM", "AutoModelForImageTextToText", "AutoModelForSeq2SeqLM", "AutoModel")
_MODEL_OPTIONS = ("attn_implementation", "experts_implementation", "output_loading_info", "generation_config")


def _has_nvfp4(stored: list[Stored]) -> bool:
    return any(isinstance(one, Nvfp4) for one in stored)


def _read(
    source: files.Source, description: files.Description, extra_files: Sequence[str], quantize: bool
) -> list[Stored]:
    paths = source.weight_files(description.weights_name, any_format=quantize)
    paths += [path for name in extra_files if (path := source.find(name)) and path not in paths]
    stored = gather(files.read_tensors(paths), description.section)
    if not quantize and not _has_nvfp4(stored):
        raise ValueError(
            f"{source.name} has no NVFP4 layer: no tensor is named weight_scale_2 or weight_global_scale."
            " from_pretrained(..., quantize=True) quantises a 16-bit model as it loads"
        )
    return stored


def load_checkpoint(
    model: nn.Module, folder: str | os.PathLike[str], *, device: torch.device | str = "cuda", **options: Any
) -> None:
    """Loads an NVFP4 checkpoint, from a folder, a file or a hub id, into a model, and moves the model to `device`.

    The model's parameters may be on the meta device. If the checkpoint does not fit, the model is left as it was.
    `options` are the hub's, such as `revision`.
    """
    from .plan import Plan
    from .quantizer import fill_model

    if any(isinstance(module, Quantized) for module in model.modules()):
        raise ValueError("the model already has NVFP4 layers; load into one that is newly built")
    source = files.Source(folder, options)
    if options:
        raise TypeError(f"load_checkpoint takes no {', '.join(options)}; it takes {', '.join(files.HUB_OPTIONS)}")
    description = files.describe(source)
    stored = _read(source, description, getattr(getattr(model, "config", None), "extra_files", ()), quantize=False)
    dtype = next((one.dtype for one in model.parameters() if one.dtype in HALF_TYPES), torch.float32)
    with torch.device("cpu"):  # whatever the caller's default is
        fill_model(model, Plan(model, stored, dtype), description, torch.device(device))


def _without_quantization(config: Any) -> None:
    """Or transformers would hand the checkpoint to the producer's package."""
    for key in WORDS["config_sections"]:
        vars(config).pop(key, None)
    for name in config.sub_configs:
        if hasattr(part := getattr(config, name, None), "sub_configs"):
            _without_quantization(part)


def _model_class(config: Any, auto_class: Any, trust_remote_code: bool, hub: dict[str, Any]) -> tuple[Any, Any]:
    """The class, and its config, which may be a part of the whole."""
    import transformers

    remote = getattr(config, "auto_map", {}) if trust_remote_code else {}
    if auto_class is None:
        named = [] if remote else [getattr(transformers, name, None) for name in config.architectures or ()]
        fitting = [one for one in named if one and isinstance(config, getattr(one, "config_class", None) or ())]
        autos = [getattr(transformers, name) for name in _AUTO_CLASSES]
        fitting += [one for one in autos if one.__name__ in remote or type(config) in one._model_mapping]
        if not fitting:
            raise ValueError(
                f"transformers has no model for {config.architectures or config.model_type}; give an auto_class"
            )
        auto_class = fitting[0]
    if issubclass(auto_class, transformers.PreTrainedModel):
        text = config.get_text_config()
        return auto_class, text if auto_class.config_class is type(text) else config
    with torch.device("meta"):
        code = {"code_revision": hub["revision"]} if remote and "revision" in hub else {}
        skeleton = auto_class.from_config(copy.deepcopy(config), trust_remote_code=trust_remote_code, **code)
    return type(skeleton), config if type(skeleton.config) is type(config) else copy.deepcopy(config.get_text_config())


def _activation_type(dtype: Any, config: Any) -> Any:
    if dtype in (None, "auto"):
        return torch.float16 if (config.get_text_config().dtype or config.dtype) == torch.float16 else torch.bfloat16
    chosen: Any = getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype
    require_dtype("dtype", chosen, HALF_TYPES)
    return chosen


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    device: torch.device | str = "cuda",
    dtype: torch.dtype | str | None = None,
    auto_class: Any = None,
    quantize: bool = False,
    keep: Sequence[str] = (),
    compute: Compute | None = None,
    **options: Any,
) -> Any:
    """The Hugging Face model in a folder or on the hub, with its weights left in NVFP4, frozen and in eval mode.

    dtype: of the activations. By default fp16 if the config says so, else bf16, as `nvfp4-tune --model` assumes.
    auto_class: an Auto class or a model's class. By default the one that the config names.
    quantize: makes NVFP4 of a 16-bit checkpoint as it loads, except for the modules that match a pattern in `keep`.
    compute: as in `configure`, for this model's products alone. "fp4" uses the checkpoint's input scales.
    options: as for transformers' from_pretrained, such as `revision`, `device_map` and config overrides.
    """
    import transformers

    from .plan import Plan
    from .quantizer import Request, build_model

    if compute is not None:
        require_choice("compute", compute, get_args(Compute))
    if isinstance(keep, str) or (keep and not quantize):
        raise TypeError("keep must be a list of patterns, and needs quantize=True")
    for name in ("quantization_config", "state_dict", "gguf_file", "tp_plan", "distributed_config"):
        if options.pop(name, None) is not None:
            raise TypeError(f"nvfp4.from_pretrained takes no {name}")
    source = files.Source(folder, options)
    config, trust_remote_code = copy.deepcopy(options.pop("config", None)), options.pop("trust_remote_code", False)
    if config is None and source.folder and not source.find("config.json"):
        raise FileNotFoundError(f"{folder} is not a folder with a config.json; download the checkpoint first")
    description = files.describe(source)
    own = {name: options.pop(name) for name in _MODEL_OPTIONS if name in options}
    dtype = options.pop("torch_dtype", None) or dtype
    if not isinstance(config, transformers.PreTrainedConfig):
        config, options = transformers.AutoConfig.from_pretrained(
            config or source.name,
            trust_remote_code=trust_remote_code,
            return_unused_kwargs=True,
            **source.hub,
            **options,
        )
        options = {key: value for key, value in options.items() if key not in (*source.hub, "name_or_path")}
    dtype = _activation_type(dtype, config)
    _without_quantization(config)
    model_class, config = _model_class(config, auto_class, trust_remote_code, source.hub)

    stored = _read(source, description, getattr(config, "extra_files", ()), quantize)
    kept = keep if quantize and not _has_nvfp4(stored) else None
    plan = functools.partial(Plan, stored=stored, dtype=dtype, key_mapping=options.get("key_mapping"), keep=kept)
    wants_info = own.pop("output_loading_info", False)
    # The hub's kernels would replace modules that expect 16-bit weights.
    options = {"use_kernels": False, "dtype": dtype} | own | options
    with torch.device("cpu"):
        request = Request(plan, torch.device(device))
        model, info = build_model(model_class, config, request, description, compute, options)
    if model.can_generate() and not own.get("generation_config") and (path := source.find("generation_config.json")):
        model.generation_config = type(model.generation_config).from_pretrained(path.parent)
    if adapter := source.find("adapter_config.json"):
        source.find("adapter_model.safetensors")
        model.load_adapter(str(adapter.parent))
    model.name_or_path = model.config.name_or_path = os.fspath(folder)
    return (model, info) if wants_info else model
