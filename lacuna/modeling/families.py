"""The model families for which the tests show that our fast paths equal transformers."""

from typing import cast

from lacuna.modeling.types import CausalLM

PACKED = frozenset(
    {
        "gemma3_text",
        "gpt2",
        "gpt_neox",
        "llama",
        "mistral",
        "olmo",
        "olmo2",
        "olmo3",
        "phi3",
        "qwen2",
        "qwen3",
    }
)
"""These run without padding, and compute a prefix that rows share only once."""
PADDED = frozenset({"gemma2", "gpt_oss", "mixtral", "opt", "phi", "qwen3_5_text", "qwen3_moe"})
"""These run in padded batches. Any other family decodes through `generate` in transformers."""


def unwrap_model(model: CausalLM) -> CausalLM:
    """Return the model inside a DeepSpeed engine, or else the model itself."""
    return cast(CausalLM, getattr(model, "module", model))


def can_pack(model: CausalLM) -> bool:
    return _family(model) in PACKED


def is_tested(model: CausalLM) -> bool:
    return can_pack(model) or _family(model) in PADDED


def _family(model: CausalLM) -> str:
    return unwrap_model(model).config.get_text_config().model_type
