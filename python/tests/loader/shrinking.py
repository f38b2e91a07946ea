"""Shrinks the default config of any architecture, by the names that configs give their sizes."""

import copy
import re

import torch

HIDDEN, HEADS, HEAD = 64, 2, 32
LAYER_COUNT = r"(num_\w*|n_|\w*coder_)layers?|depth|num_blocks"
# The first pattern that matches a whole key gives its value.
SIZES = {
    r"num_(nextn_predict|mtp|kv_shared|mtp_hidden|hash)_layers": 0,
    r"first_k_dense_replace|num_dense_layers|moe_layer_start_index|moe_layer_end_index": 1,
    LAYER_COUNT: 2,
    r"(\w+_)?vocab_size\w*": 128,
    r"(pad|bos|eos|sep|cls|mask|unk|decoder_start|forced_eos)_token_id": 1,
    # Every token goes to every expert, so that rounding cannot change its route.
    r"num_experts_per_tok(en)?|top_k_experts|moe_topk|moe_k|moe_top_k|experts_per_token": 4,
    r"(num|n)_(local_|routed_)?experts|moe_num_experts|zero_expert_num": 4,
    r"n_group|topk_group|num_expert_group|n_groups|mamba_n_groups|o_groups|n_shared_experts|moe_num_shared_experts": 1,
    r"mamba_(n|num)_heads": 2 * HIDDEN // HEAD,
    r"\w*(num|n)_\w*heads?|\w*attention_heads|num_query_groups": HEADS,
    r"qk_(rope|nope)_head_dim|rotary_dim": HEAD // 2,
    r"\w*head_(dim|size)|d_kv|mamba_d_head|kv_channels|\w*lora_rank|\w*_latent_size|hidden_size_per_layer_input": HEAD,
    r"\w*state_size|mamba_d_state|\w*chunk_size|time_step_rank|mamba_dt_rank|laurel_rank": 16,
    r"base_channels|codebook_size|latent_channels|num_embeddings": HEAD,
    r"mm_tokens_per_image": 4,
    r"mamba_d_ssm": 2 * HIDDEN,
    r"\w*(intermediate|ffn|ff|inner|mlp)(_hidden)?_(size|dim)\w*|d_ff|dff|n_inner|dim_ff": 96,
    r"\w*hidden_(size|dim)|d_model|n_embd|\w*emb(ed|edding)?_(dim|size)": HIDDEN,
    r"dim|lru_width|\w*proj\w*_dim|output_dim": HIDDEN,
    r"\w*max_position_embeddings|n_positions|max_seq_len": 256,
}
# Sizes that some configs leave as None, and their models need.
NEEDED = r"num_experts\w*|n_(routed|shared)_experts|moe_intermediate_size|top_k_experts|head_dim|num_key_value_heads"
GEMMA4 = {"enable_moe_block": True, "attention_k_eq_v": True, "num_global_key_value_heads": 1, "global_head_dim": 64}
GEMMA4_VISION = {
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "head_dim": HEAD,
    "position_embedding_size": 8,
}
ZAMBA = {"attention_head_dim": 2 * HEAD, "attention_hidden_size": 2 * HIDDEN}
EXCEPTIONS = {
    "chameleon": {"vocabulary_map": {"<image>": 100}},
    "codegen": {"n_head": 4},
    "cosmos3_edge_text": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]}},
    "dbrx": {
        "attn_config": {"kv_n_heads": 1, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 96, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "deepseek_v4": {"compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 4}},
    "ernie4_5_vl_moe_text": {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [5, 5, 6]}
    },
    "emu3": {"vocabulary_map": {"<image>": 100, "<|extra_200|>": 101}},
    "gemma4": {
        "vision_config": {"hidden_size": HIDDEN, "intermediate_size": 96, "num_hidden_layers": 1} | GEMMA4_VISION
    },
    "gemma4_text": GEMMA4,
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "attention_layers": ["global", "local"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "llama4_vision_model": {"intermediate_size": 4 * HIDDEN, "vision_output_dim": HIDDEN},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "phimoe": {"num_experts_per_tok": 2},
    "qwen2_5_omni": {"enable_audio_output": False},
    "qwen3_omni_moe": {"enable_audio_output": False},
    "qwen4_exp_text": {f"indexer_{key}": 2 for key in ("n_heads", "compress_ratio")}
    | {"indexer_kv_heads": 1, "indexer_head_dim": HEAD, "indexer_budget": 8},
    "reformer": {"is_decoder": True, "axial_pos_embds": False, "attn_layers": ["local"]},
    "step3p5": {"sliding_window": 64, "swiglu_limits": [0.0, 0.5], "swiglu_limits_shared": [0.0, 0.5]},
    "xlnet": {"d_head": HEAD},
    "xmod": {"default_language": "en_XX"},
    "zamba": ZAMBA | {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]},
    "zamba2": ZAMBA | {"hybrid_layer_ids": [1], "n_mamba_heads": 4, "mamba_headdim": HEAD},
    "zaya": {"num_experts_per_tok": 1},
}


def _layer_choice(settings):
    """The old count of layers, and the first layer of each kind."""
    count = settings.get("num_hidden_layers")
    lists = [value for value in settings.values() if isinstance(value, list | tuple) and len(value) == count]
    kinds = [str([own[layer] for own in lists if isinstance(own[layer], str)]) for layer in range(count or 0)]
    firsts = sorted({kinds.index(kind) for kind in kinds})
    return count, firsts if len(firsts) > 1 else list(range(min(2, count or 0)))


def _shrink_value(key, value, count, layers, patch=None):
    if isinstance(value, dict):
        return _shrink(value) if key not in ("id2label", "label2id") else value
    if isinstance(value, list | tuple) and len(value) == count:
        return [_shrink_value(key, value[layer], None, None) for layer in layers]
    if isinstance(value, list) and value and all(type(one) is int for one in value) and "size" in key:
        return [_shrink_value(key, one, None, None) for one in value]
    if key == "image_size" and type(value) is int and type(patch) is int:
        return 4 * patch
    if key == "num_hidden_layers" and layers:
        return len(layers)
    size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, key)), None)
    if type(value) is not int or value <= 0:
        return size if value is None and re.fullmatch(NEEDED, key) else value
    if size is None:
        return 100 + value % 27 if re.search(r"token_(id|index)$", key) and value >= 100 else value
    return size


def _shrink(settings):
    count, layers = _layer_choice(settings) if type(settings.get("num_hidden_layers")) is int else (None, None)
    small = {
        key: _shrink_value(str(key), value, count, layers, settings.get("patch_size"))
        for key, value in settings.items()
    }
    for key in ("mrope_section", "per_layer_config", "qk_head_dim"):  # they follow from the rest
        small.pop(key, None)
    if (settings.get("head_dim") or 0) == settings.get("qk_rope_head_dim"):
        small["head_dim"] = small["qk_rope_head_dim"]
    return small | EXCEPTIONS.get(settings.get("model_type"), {})


def _fit_rotary_sections(model):
    """Multimodal rotary embeddings share a head's frequencies among three axes."""
    for module in model.modules():
        if hasattr(module, "mrope_section") and hasattr(module, "inv_freq"):
            third = len(module.inv_freq) // 3
            parameters = module.config.rope_parameters
            parameters["mrope_section"] = [third, third, len(module.inv_freq) - 2 * third]


def build(auto_class, config_class, most_parameters=8_000_000):
    config = config_class.from_dict(_shrink(config_class().to_dict()))
    with torch.device("meta"):
        skeleton = auto_class.from_config(copy.deepcopy(config))
    if (count := sum(tensor.numel() for tensor in skeleton.state_dict().values())) > most_parameters:
        raise MemoryError(f"it still has {count:,} parameters")
    _fit_rotary_sections(skeleton)
    return type(skeleton)._from_config(skeleton.config, dtype=torch.float32).eval()
