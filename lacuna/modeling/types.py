"""The types of models and tokenizers, without the seconds that importing transformers takes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers.modeling_utils import PreTrainedModel as CausalLM
    from transformers.tokenization_utils_base import PreTrainedTokenizerBase as Tokenizer
else:
    CausalLM = Tokenizer = object

__all__ = ["CausalLM", "Tokenizer"]
