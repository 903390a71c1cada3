"""A toy model of each family that people fine-tune."""

from tests.support.models.toys import toy_model

_GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
_WINDOW = _GROUPED | {"sliding_window": 8}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
_SHARED = _EXPERTS | {"shared_expert_intermediate_size": 12}
_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "num_key_value_heads": 1,
    "head_dim": 16,
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 4),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
}
SETTINGS = {
    "bloom": {},
    "deepseek_v3": {
        **dict.fromkeys(["q_lora_rank", "kv_lora_rank", "v_head_dim", "moe_intermediate_size"], 8),
        **dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim", "n_routed_experts"], 4),
        **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace"], 1),
        **dict.fromkeys(["num_key_value_heads", "num_experts_per_tok"], 2),
    },
    "gemma2": _WINDOW,
    "gemma3_text": _WINDOW,
    "gpt2": {},
    "gpt_neox": {},
    "gpt_oss": _WINDOW | _LOCAL_EXPERTS,
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "shared_intermediate_size": 12,
        **dict.fromkeys(["mamba_n_heads", "mamba_d_state", "mamba_chunk_size"], 4),
        **_LOCAL_EXPERTS,
    },
    "lfm2": {
        "layer_types": ["conv", "full_attention"],
        "num_key_value_heads": 1,
        "block_auto_adjust_ff_dim": False,
    },
    "llama": _GROUPED,
    "mamba": {"state_size": 4},
    "mistral": _WINDOW,
    "mixtral": _GROUPED | _LOCAL_EXPERTS,
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "phi3": {},
    "qwen2": _WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": _GROUPED,
    "qwen3_5_text": _LINEAR_ATTENTION,
    "qwen3_moe": _GROUPED | _EXPERTS,
    "qwen3_next": _LINEAR_ATTENTION | _SHARED,
    "rwkv": {"num_attention_heads": 0},
}


def family_model(family, **more):
    return toy_model(family, **SETTINGS.get(family, {}) | more)
