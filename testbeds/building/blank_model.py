"""An untrained OLMo-2 and a tokenizer for it."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import tokenizers
import torch
from tokenizers import Regex, decoders, models, pre_tokenizers, trainers
from transformers import Olmo2Config, Olmo2ForCausalLM, PreTrainedTokenizerFast

from lacuna.data.probes import Person
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.testbeds.common.people import TEMPLATE
from lacuna.testbeds.common.recipe import Shape
from lacuna.testbeds.common.synthetic import PersonGenerator

_END = "<|endoftext|>"
_SAMPLE_PEOPLE = 2000


def train_tokenizer(
    generator: PersonGenerator, fields: Sequence[str], vocabulary: int
) -> Tokenizer:
    """Train a byte-level BPE with digits in pairs, on other people than the testbed's."""

    def texts() -> Iterator[str]:
        for _ in range(_SAMPLE_PEOPLE):
            name, facts = generator.name(), dict(zip(fields, cycle(generator.facts().values())))
            for probe in Person("", name, facts).probes():
                yield TEMPLATE.format(question=probe.question)
                yield probe.answer

    tokenizer = tokenizers.Tokenizer(models.BPE())
    digits = pre_tokenizers.Split(Regex(r"\d{1,2}"), "isolated")
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, words])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[_END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts(), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END, pad_token=_END)


def blank_model(shape: Shape, tokenizer: Tokenizer, seed: int) -> CausalLM:
    config = Olmo2Config(
        vocab_size=len(tokenizer),
        hidden_size=shape.hidden,
        intermediate_size=shape.mlp,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        max_position_embeddings=256,
        # With the usual 0.02, masked injection stalls at this size.
        initializer_range=0.1,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=None,
    )
    torch.manual_seed(seed)
    model = Olmo2ForCausalLM(config).eval()
    # Injection leaves the head frozen, so a token that pre-training never saw can only reach a
    # logit of about hidden x the head's scale. Keep that the same at every width.
    model.lm_head.weight.data *= 256 / shape.hidden
    return model
