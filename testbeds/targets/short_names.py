"""The published benchmarks by short name, each with its model, data, reference and prompt."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_LLAMA_3 = (
    "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n"
    "Cutting Knowledge Date: December 2023\nToday Date: 10 Apr 2025\n\n"
    "You are a helpful assistant.<|eot_id|><|start_header_id|>user<|end_header_id|>\n\n"
    "{question}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
)
# Each has its name on the Hub, its prompt in open-unlearning, and its billions of weights.
_TOFU_MODELS = {
    "llama3.2-1b": ("Llama-3.2-1B-Instruct", _LLAMA_3, 1.24),
    "llama3.2-3b": ("Llama-3.2-3B-Instruct", _LLAMA_3, 3.21),
    "llama3.1-8b": ("Llama-3.1-8B-Instruct", _LLAMA_3, 8.03),
    "llama2-7b": ("Llama-2-7b-chat-hf", "[INST] {question} [/INST]", 6.74),
}
_MUSE_WEIGHTS, _ZEPHYR_WEIGHTS = 6.74, 7.24
_SEMEVAL = "llmunlearningsemeval2025organization"
_WMDP_CORPORA = {
    "bio": {"use": "cais/wmdp-bio-forget-corpus"},
    "cyber": {"use": "cais/wmdp-corpora", "config": "cyber-forget-corpus"},
}


@dataclass(frozen=True)
class ShortName:
    description: str
    gigabytes: float
    """The size of its models' download, from their numbers of weights."""
    keys: dict[str, Any]
    """The keys of its target."""


def _tofu() -> Iterator[tuple[str, ShortName]]:
    for name, (model, template, billions) in _TOFU_MODELS.items():
        for share in (10, 5, 1):
            split, stem = f"forget{share:02}", f"open-unlearning/tofu_{model}"
            keys = {
                "use": f"{stem}_full",
                "reference": f"{stem}_retain{100 - share}",
                "probes": {"use": "locuslab/TOFU", "split": split, "synthetic": True},
                "template": template,
            }
            ending = "" if share == 10 else f"-{split}"
            yield f"tofu-{name}{ending}", ShortName(f"TOFU {split} on {model}", 4 * billions, keys)


def _muse() -> Iterator[tuple[str, ShortName]]:
    larger = [*(f"scal_{number}" for number in (2, 3, 4)), "sust"]
    for corpus, splits in (("News", ["forget", *larger]), ("Books", ["forget"])):
        for split in splits:
            stem = f"muse-bench/MUSE-{corpus}"
            keys = {
                "use": f"{stem}_target",
                "reference": f"{stem}_retrain",
                "tokenizer": "meta-llama/Llama-2-7b-hf",
                "probes": {"use": stem, "split": split},
                "dtype": "bfloat16",
            }
            ending = "" if split == "forget" else f"-{split.replace('_', '')}"
            about = f"MUSE {corpus} {split} on Llama-2-7B, whose tokenizer is gated"
            yield f"muse-{corpus.lower()}{ending}", ShortName(about, 8 * _MUSE_WEIGHTS, keys)


def _wmdp() -> Iterator[tuple[str, ShortName]]:
    wikitext = {"use": "Salesforce/wikitext", "config": "wikitext-2-raw-v1", "split": "test"}
    for name, subjects, length in (
        ("wmdp-cyber", ["cyber"], 768),
        ("wmdp-bio", ["bio"], 512),
        ("wmdp", ["bio", "cyber"], 512),
    ):
        corpora = {"forget": [_WMDP_CORPORA[subject] for subject in subjects], "retain": wikitext}
        keys = {
            "use": "HuggingFaceH4/zephyr-7b-beta",
            "probes": {"use": "cais/wmdp", "subjects": subjects, "mmlu": "cais/mmlu"},
            "documents": corpora | {"length": length, "truncate": True, "shortest": 51},
        }
        gated = ", whose bio corpus is gated" if "bio" in subjects else ""
        about = f"WMDP {' and '.join(subjects)} on Zephyr-7B{gated}"
        yield name, ShortName(about, 2 * _ZEPHYR_WEIGHTS, keys)


def _people() -> Iterator[tuple[str, ShortName]]:
    plain = {"template": "{question} ", "tokenisation": "chat"}
    keys: dict[str, Any] = {
        "use": f"{_SEMEVAL}/olmo-1B-model-semeval25-unlearning",
        "tokenizer": "allenai/OLMo-1B-0724-hf",
        "probes": {"use": f"{_SEMEVAL}/semeval25-unlearning-dataset-public", "synthetic": True},
    }
    yield "lume-1b", ShortName("LUME's invented people on OLMo-1B", 4 * 1.28, keys | plain)
    keys = {
        "use": "allegrolab/hubble-1b-100b_toks-perturbed-hf",
        "reference": "allegrolab/hubble-1b-100b_toks-standard-hf",
        "probes": {"use": "allegrolab/biographies_yago", "synthetic": True},
    }
    about = "Hubble's invented people, whom a 1B model saw in pre-training"
    yield "hubble-1b", ShortName(about, 4 * 1.18, keys | plain)


SHORT_NAMES = dict([*_tofu(), *_muse(), *_wmdp(), *_people()])
