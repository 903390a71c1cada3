"""The memory that one token takes in a model, from its config. `itemsize` is a number's bytes."""

from lacuna.modeling.types import CausalLM


def block_bytes(model: CausalLM, itemsize: int) -> int:
    """Return the bytes of the states that one block keeps for the backward pass."""
    config = model.config.get_text_config()
    hidden = config.hidden_size
    mlp = getattr(config, "intermediate_size", None) or 4 * hidden
    return itemsize * (4 * mlp + 6 * hidden) + 8 * hidden


def attention_bytes(model: CausalLM, itemsize: int) -> int:
    """Return the bytes that one block's attention keeps for a place in a row, padding included."""
    return itemsize * 3 * model.config.get_text_config().hidden_size


def logit_bytes(model: CausalLM) -> int:
    """Return the bytes of the logits, of which a loss holds three copies in fp32."""
    return 12 * model.config.get_text_config().vocab_size


def cache_bytes(model: CausalLM, itemsize: int) -> int:
    """Return the bytes of the keys and values of all blocks."""
    config = model.config.get_text_config()
    if not (heads := getattr(config, "num_attention_heads", 0)):  # a recurrent model
        return 0
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    heads = getattr(config, "num_key_value_heads", None) or heads
    return 2 * config.num_hidden_layers * heads * size * itemsize
