"""The slices of a block's matrices that make up an attention head."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lacuna.common.errors import InputError
from lacuna.modeling.types import CausalLM


@dataclass(frozen=True)
class Attention:
    """The attention heads of one block."""

    heads: int
    owners: dict[str, Tensor]
    """Maps each matrix to its weights' head numbers, which broadcast. `heads` means no head."""

    def mask(self, heads: Tensor) -> dict[str, Tensor]:
        """Spread one value per head over the matrices."""
        padded = torch.cat([heads, heads.new_zeros(1)])
        return {name: padded[owner] for name, owner in self.owners.items()}


def find_attention(model: CausalLM, block: str) -> Attention:
    """Find each head's slices of the query, key, value and output matrices.

    Under grouped-query attention, the shared keys and values belong to no head.
    """
    config = model.config.get_text_config()
    heads = config.num_attention_heads
    shared = getattr(config, "num_key_value_heads", heads) != heads
    shapes = {name: weight.shape for name, weight in model.named_parameters()}

    def rows(name: str, axis: int = 0, repeats: int = 1) -> dict[str, Tensor]:
        name = f"{block}{name}.weight"
        width = shapes[name][axis] // (heads * repeats)
        owner = torch.arange(heads).repeat_interleave(width).repeat(repeats)
        return {name: owner.unsqueeze(1 - axis)}

    def has(*names: str) -> bool:
        return all(f"{block}{name}.weight" in shapes for name in names)

    if has(*(f"self_attn.{letter}_proj" for letter in "qkvo")):  # OLMo, Llama and the like
        owners = rows("self_attn.q_proj") | rows("self_attn.o_proj", axis=1)
        if not shared:
            owners |= rows("self_attn.k_proj") | rows("self_attn.v_proj")
    elif has("self_attn.qkv_proj", "self_attn.o_proj"):  # Phi 3: all q, all k, all v
        owners = rows("self_attn.o_proj", axis=1)
        name, queries = f"{block}self_attn.qkv_proj.weight", next(iter(owners.values())).flatten()
        nobody = torch.full((shapes[name][0] - len(queries),), heads)
        owners[name] = (torch.cat([queries, nobody]) if shared else queries.repeat(3))[:, None]
    elif has("attention.query_key_value", "attention.dense"):  # GPT-NeoX: q, k, v head by head
        owners = rows("attention.query_key_value") | rows("attention.dense", axis=1)
    elif model.config.model_type == "gpt2":  # stored transposed: all q, all k, all v
        owners = rows("attn.c_attn", axis=1, repeats=3) | rows("attn.c_proj")
    else:
        cause = f"the attention of {type(model).__name__} cannot be cut into heads"
        raise InputError(f"{cause}; use element or neuron masks")
    return Attention(heads, owners)
