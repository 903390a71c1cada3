"""Small random models and examples, and training written in plain PyTorch to compare with."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from lacuna.modeling.encoding import Example
from lacuna.training.engine import Engine

VOCABULARY = 50


@contextmanager
def really_partitioned():
    """Make ZeRO-3 partition even a toy model's tensors, which it would otherwise keep whole."""
    keys = ("param_persistence_threshold", "max_reuse_distance", "max_live_parameters")
    limits = {f"stage3_{key}": 0 for key in (*keys, "prefetch_bucket_size")}
    usual = Engine._config

    def config(*arguments):
        settings = usual(*arguments)
        return settings | {"zero_optimization": settings["zero_optimization"] | limits}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "_config", config)
        yield


def toy_model(family="olmo2", seed=0, **more):
    width = {"n_inner" if family == "gpt2" else "intermediate_size": 24}
    sizes = {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        family,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=None,
        **{"hidden_size": 16} | sizes | width | more,
    )
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config).eval()


def toy_examples(count, seed):
    """Prompts of 2 to 6 tokens, and answers of 1 to 7."""
    random = np.random.default_rng(seed)

    def tokens(low, high):
        return tuple(random.integers(1, VOCABULARY, random.integers(low, high + 1)).tolist())

    return [Example(tokens(2, 6), tokens(1, 7)) for _ in range(count)]


def toy_mask(model, seed, share=0.4):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.rand(weight.shape, generator=generator) < share
        for name, weight in model.named_parameters()
        if "mlp" in name or "q_proj" in name
    }


def plain_nll(model, example):
    """The NLL of each answer token, from one unpadded row and the model's ordinary forward."""
    ids = torch.tensor([example.prompt + example.answer])
    log_probs = model(input_ids=ids).logits[0, :-1].log_softmax(-1)
    return -log_probs.gather(1, ids[0, 1:, None])[len(example.prompt) - 1 :, 0]


def weights_of(model):
    return {name: weight.detach().numpy().copy() for name, weight in model.named_parameters()}
