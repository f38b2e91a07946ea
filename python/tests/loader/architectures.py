"""Loads a tiny quantised model of each generative architecture in the installed transformers.

    PYTHONPATH=python/tests python python/tests/loader/architectures.py [MODEL_TYPE...]

Every matrix and stack of experts is quantised. The loaded model must match the dequantised one in each weight, in its
logits and image features, generate, and save the same tensors. `nvfp4-tune --model` must list what it planned.
"""

import collections
import contextlib
import logging
import re
import shutil
import sys
import tempfile
import traceback
import warnings
import zlib
from pathlib import Path

import checkpoints
import shrinking
import simulator
import torch
import transformers
from checkpoints import IDS, MAX_TOKENS, distance
from safetensors.torch import load_file

import nvfp4
from nvfp4._loader.layers import Experts
from nvfp4._modules import Quantized

AUTO_CLASSES = ("CausalLM", "ImageTextToText", "Seq2SeqLM", "SpeechSeq2Seq", "MultimodalLM")
DTYPE = torch.float16
# transformers splits or regroups their stored layers, or departs from their config, which the tool cannot know.
BEYOND_THE_TOOL = (
    "aria",
    "aria_text",
    "ernie4_5_vl_moe",
    "hrm_text",
    "hy_v4",
    "kimi_k25",
    "lara_mini",
    "param2moe",
    "sarvam_moe",
    "step3p7",
)


class CannotBuild(Exception):
    """transformers cannot make or run the shrunken model, even unquantised."""


def list_all():
    """The auto class for each model type. A vision-language class wins over its text-only part."""
    found = {}
    for task in AUTO_CLASSES:
        auto_class = getattr(transformers, f"AutoModelFor{task}")
        for model_type in auto_class._model_mapping._model_mapping:
            if task == "ImageTextToText" or model_type not in found:
                found[model_type] = auto_class
    return dict(sorted(found.items()))


def image_inputs(config):
    """Guesses at what the vision tower takes."""
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None)
    patch, side = getattr(vision, "patch_size", None), getattr(vision, "image_size", None)
    if type(patch) is not int:
        return []
    side = side if type(side) is int else 4 * patch
    image, frames = torch.randn(1, 3, side, side), getattr(vision, "temporal_patch_size", 1)
    patches = {"pixel_values": torch.randn(16, 3 * frames * patch**2), "image_grid_thw": torch.tensor([[1, 4, 4]])}
    places = torch.cartesian_prod(torch.arange(6), torch.arange(6))[None]
    return [
        {"pixel_values": image},
        {"pixel_values": image, "image_sizes": torch.tensor([[side, side]])},
        patches,
        patches | {"pixel_values": torch.randn(16, 3, patch, patch)},
        {"pixel_values": torch.rand(1, 36, 3 * patch**2), "image_position_ids": places},
    ]


def list_trials(config):
    """Ways to run a model. Each gives a tensor, and counts only if it works on the dequantised model."""
    text = {"input_ids": IDS} | ({"decoder_input_ids": IDS} if config.is_encoder_decoder else {})
    images = image_inputs(config)
    frames = 2 * getattr(config, "max_source_positions", 8)
    sounds = [{"input_features": torch.randn(1, getattr(config, "num_mel_bins", 80), frames)}]
    sounds += [{"input_values": torch.randn(1, 2000)}]

    def on(model, inputs):
        return {
            key: one.to(model.device, model.dtype if one.is_floating_point() else None) for key, one in inputs.items()
        }

    def logits(inputs):
        return lambda model: model(**on(model, inputs), use_cache=False).logits

    def features(inputs):
        def run(model):
            found = model.get_image_features(**on(model, inputs)).pooler_output
            return found if isinstance(found, torch.Tensor) else found[0]

        return run

    def generated(model):
        options = {"max_new_tokens": 2, "min_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
        return model.generate(**on(model, {"input_ids": IDS}), do_sample=False, num_beams=1, **options).logits[0]

    inputs = [text, *(text | image for image in images[:1]), *(one | {"decoder_input_ids": IDS} for one in sounds)]
    return {"logits": list(map(logits, inputs)), "images": list(map(features, images)), "generate": [generated]}


def first_that_works(trials, model):
    for trial in trials:
        with contextlib.suppress(Exception):
            if (result := trial(model)).isfinite().all():
                return trial, result
    return None


def write_checkpoint(model_type, folder):
    """Half the architectures get each producer's names, and the rest of a coin decides on the embeddings."""
    model = shrinking.build(list_all()[model_type], transformers.CONFIG_MAPPING[model_type])
    coin = zlib.crc32(model_type.encode())
    producer = checkpoints.modelopt if coin & 1 else checkpoints.compressed_tensors
    blocks = [
        one for one in model.modules() if getattr(one, "down_proj", None) is not None and hasattr(one, "num_experts")
    ]
    is_transposed = any(getattr(one, "is_transposed", "Llama4" in type(one).__name__) for one in blocks)

    def choose(name, tensor):
        if not tensor.is_floating_point() or not tensor.numel() or not tensor.isfinite().all() or "bias" in name:
            return None
        if tensor.dim() == 3 and re.search("experts|moe", name) and min(tensor.shape[1:]) % 16 == 0:
            return checkpoints.modelopt_transposed if is_transposed else producer
        is_matrix = tensor.dim() == 2 and name.endswith("weight") and tensor.shape[1] % 16 == 0
        return producer if is_matrix and (coin & 2 or "emb" not in name) else None

    checkpoint = checkpoints.quantise(folder, model, choose)
    checkpoint.exact.config.dtype = checkpoint.exact.config.get_text_config().dtype = DTYPE
    checkpoint.exact.config.save_pretrained(folder)
    return checkpoint


def check_results(model, checkpoint, trials, device):
    for name, layer in model.named_modules():
        if isinstance(layer, nvfp4.Linear):
            assert distance(layer.decode(), checkpoint.exact.get_submodule(name).weight) < 1e-3, f"{name} differs"

    def error_in_16_bits(trial, expected):
        options = {"config": checkpoint.exact.config, "state_dict": checkpoint.exact.state_dict()}
        own = type(checkpoint.exact).from_pretrained(None, dtype=DTYPE, use_kernels=False, **options).to(device)
        try:
            return distance(trial(own), expected)
        except Exception as error:
            raise CannotBuild(f"it fails in 16 bits: {error!r}") from error

    for kind, (trial, expected) in trials.items():
        try:
            error = distance(trial(model), expected)
        except Exception:
            error_in_16_bits(trial, expected)
            raise
        if not error < 0.01:  # some random models amplify rounding
            own = error_in_16_bits(trial, expected)
            assert error < 3 * own, f"{kind}: the error is {error:.4f}, and that of transformers in 16 bits {own:.4f}"


def check_saving(model, checkpoint):
    model.save_pretrained(checkpoint.folder / "saved")
    saved = load_file(checkpoint.folder / "saved/model.safetensors")
    for name, tensor in checkpoint.tensors.items():
        if tensor.element_size() == 1 or name.endswith(("scale_2", "global_scale")) or name in saved:
            assert name in saved, f"{name} was not saved"
            assert torch.allclose(saved[name].double(), tensor.double(), rtol=1e-3, atol=1e-7), f"{name} has changed"
    assert saved.keys() <= checkpoint.tensors.keys(), f"it saved {sorted(saved.keys() - checkpoint.tensors.keys())[:3]}"


def count_layers(model):
    layers = [one for one in model.modules() if isinstance(one, torch.nn.Linear | Experts)]
    counts = collections.Counter(type(one).__name__ if isinstance(one, Quantized) else "wide" for one in layers)
    counts["wide stacks"] = sum(one.dim() == 3 and "expert" in name for name, one in model.named_parameters())
    counts["fused"] = sum(hasattr(module, "nvfp4_fusion") for module in model.modules())
    return ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)


def check(model_type, folder, device, tune):
    """Returns a note, and the problems that were planned but not listed. Raises if the model is wrong or refused."""
    torch.manual_seed(0)
    try:
        checkpoint = write_checkpoint(model_type, folder)
        trials = {
            kind: first_that_works(own, checkpoint.exact) for kind, own in list_trials(checkpoint.exact.config).items()
        }
    except Exception as error:
        raise CannotBuild(repr(error)) from error
    trials = {kind: found for kind, found in trials.items() if found}

    nvfp4.configure(cache_dir=folder.parent / "cache", max_tokens=MAX_TOKENS)
    with checkpoints.recording_problems() as planned:
        model = nvfp4.from_pretrained(folder, device=device)
        check_results(model, checkpoint, trials, device)
    check_saving(model, checkpoint)
    unlisted = checkpoints.in_short_form(tune, planned) - set(checkpoints.list_problems(tune, folder).stdout.split())
    note = f"{', '.join(trials) or 'weights only'}; {count_layers(model)}"
    return note, set() if model_type in BEYOND_THE_TOOL else unlisted


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    device, simulated = simulator.start()
    totals = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for model_type in sys.argv[1:] or list_all():
            folder = Path(scratch, model_type)
            try:
                note, unlisted = check(model_type, folder, device, shutil.which("nvfp4-tune"))
                verdict, note = ("UNLISTED", f"{note}; {' '.join(sorted(unlisted))}") if unlisted else ("right", note)
            except CannotBuild as error:
                verdict, note = "unbuilt", str(error)[:150]
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                is_refusal = isinstance(error, ValueError) and any("_loader/__init__" in one.filename for one in frames)
                verdict, note = "refused" if is_refusal else "WRONG", f"{error!r:.300} at {frames[-1].name}"
            totals[verdict] += 1
            print(f"{verdict:8} {model_type}: {note}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            if simulated:
                simulated.forget()
    print(f"transformers {transformers.__version__}:", dict(totals))
    sys.exit(bool(totals["WRONG"] or totals["UNLISTED"] or totals["refused"] > totals["right"] / 9))


if __name__ == "__main__":
    main()
