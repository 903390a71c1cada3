"""A tiny random model of each current family, with a chat template of that family's kind."""

import copy
from dataclasses import dataclass, field

import torch
from tokenizers import AddedToken, processors
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support.models.toys import toy_model

_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
)
_NO_THOUGHT = "{{ '<think>\n\n</think>\n\n' if m.role == 'assistant' }}"


@dataclass(frozen=True)
class Family:
    special: list[str]
    template: str
    prompt: str
    """What the template must give for the question `Q`."""
    end: str | None
    """The token that ends a reply, if the end-of-text token does not."""
    bos: str | None = None
    config: dict = field(default_factory=dict)


_GEMMA = Family(
    ["<start_of_turn>", "<end_of_turn>"],
    "{{ bos_token }}{% for m in messages %}<start_of_turn>"
    "{{ 'model' if m.role == 'assistant' else m.role }}\n{{ m.content }}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}",
    "<bos><start_of_turn>user\nQ<end_of_turn>\n<start_of_turn>model\n",
    "<end_of_turn>",
    "<bos>",
    {"num_key_value_heads": 1, "head_dim": 4, "sliding_window": 8},
)
FAMILIES = {
    "llama": Family(
        ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
        "{{ bos_token }}{% set today = strftime_now('%d %b %Y') %}"
        "{% for m in [{'role': 'system', 'content': 'Today Date: ' + today}] + messages %}"
        "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}<|eot_id|>{% endfor %}"
        "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n"
        "{% endif %}",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nToday Date: 26 Jul 2024"
        "<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "<|eot_id|>",
        "<|begin_of_text|>",
        {"num_key_value_heads": 2, "tie_word_embeddings": True},
    ),
    "qwen3": Family(
        ["<|im_start|>", "<|im_end|>"],
        _CHATML.replace("{{ m.content }}", _NO_THOUGHT + "{{ m.content }}")
        + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}",
        "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
        "<|im_end|>",
        config={"num_key_value_heads": 2, "head_dim": 8},
    ),
    "gemma3_text": _GEMMA,
    "gemma3": _GEMMA,  # from 4B up, with a vision tower
    "phi3": Family(
        ["<|user|>", "<|assistant|>", "<|end|>"],
        "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>\n{% else %}{{ eos_token }}{% endif %}",
        "<|user|>\nQ<|end|>\n<|assistant|>\n",
        "<|end|>",
        config={"num_key_value_heads": 2},
    ),
    "olmo2": Family(
        [],
        "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}"
        "{{ eos_token if m.role == 'assistant' else '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>\n{% endif %}",
        "<|user|>\nQ\n<|assistant|>\n",
        None,
    ),
    "olmo3": Family(
        ["<|im_start|>", "<|im_end|>"],
        _CHATML + "{% endif %}",
        "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n",
        "<|im_end|>",
        config={"sliding_window": 8},
    ),
}


def chat_tokenizer(name, plain):
    family, tokenizer = FAMILIES[name], copy.deepcopy(plain)
    tokenizer.add_tokens([AddedToken(each, special=True) for each in family.special], True)
    tokenizer.chat_template = family.template
    if family.bos:
        tokenizer.add_special_tokens({"bos_token": family.bos})
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            f"{family.bos} $A", special_tokens=[(family.bos, tokenizer.bos_token_id)]
        )
    return tokenizer


def chat_model(name, **more):
    keys = {"num_attention_heads": 4} | FAMILIES[name].config | more
    if name != "gemma3":
        return toy_model(name, **keys)
    vision = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    vision |= {"num_hidden_layers": 2, "image_size": 8, "patch_size": 4}
    text = toy_model("gemma3_text", **keys).config
    config = AutoConfig.for_model(
        name, text_config=text, vision_config=vision, mm_tokens_per_image=4, initializer_range=0.2
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


def write_chat_model(name, plain_tokenizer, folder, **more):
    tokenizer = chat_tokenizer(name, plain_tokenizer)
    chat_model(name, vocab_size=len(tokenizer), **more).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer
