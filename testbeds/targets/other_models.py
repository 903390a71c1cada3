"""Checks that a target's reference model and base model go with the model itself."""

from pathlib import Path

from lacuna.common.errors import InputError
from lacuna.modeling.models import meta_model
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.modeling.weight_files import Tensors
from lacuna.testbeds.common.model_files import checked_tokenizer, has_tokenizer


def check_reference(reference: Path, tokenizer: Tokenizer) -> None:
    """Refuse a reference that reads text otherwise. A trainer may have added a pad token."""
    own, wanted = checked_tokenizer(reference).get_vocab(), tokenizer.get_vocab()
    differing = {token for token, _ in wanted.items() - own.items()}
    unused = {tokenizer.pad_token} - {tokenizer.eos_token, tokenizer.bos_token}
    if differing - unused:
        raise InputError("its tokenizer is not the model's")


def check_base(base: Path, model: CausalLM, tokenizer: Tokenizer) -> None:
    """Refuse a model that cannot have been fine-tuned into this one. Tokens may have been added."""
    meta = meta_model(base)
    meta.resize_token_embeddings(model.config.get_text_config().vocab_size, mean_resizing=False)
    weights = Tensors.of_model(meta, "it")
    for name, shape in Tensors.of_model(model, "the model").shapes.items():
        weights.require(name, shape, "in the fine-tuned model it is")
    if has_tokenizer(base):
        own = checked_tokenizer(base)
        words = own.get_vocab().items() - own.get_added_vocab().items()
        if not words <= tokenizer.get_vocab().items():
            raise InputError("its tokenizer is not the model's")
