"""The files of a model's folder besides its weights: config, tokenizer, templates and licence."""

import json
import shutil
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from lacuna.common.errors import InputError, describe

ADAPTER_CONFIG, GENERATION_CONFIG = "adapter_config.json", "generation_config.json"
TEMPLATE, _PROCESSOR_TEMPLATE = "chat_template.jinja", "chat_template.json"
_TEMPLATES = "additional_chat_templates"
MODEL_FILES = ("config.json", GENERATION_CONFIG, "*.safetensors", "*.safetensors.index.json")
PYTORCH_FILES = ("pytorch_model*.bin", "pytorch_model.bin.index.json", "adapter_model.bin")
TOKENIZER_FILES = (
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt"),
    *("*.model", "chat_template.*", f"{_TEMPLATES}/*.jinja"),
)
OTHER_FILES = (
    *("*config*.json", "*config*.yaml", "*params*.json", "*processor*.json", "tekken.json"),
    *("*.jinja", "*.py", "*.tiktoken", "README*", "LICEN[CS]E*", "NOTICE*", "USE_POLICY*"),
    ".gitattributes",
)
"""Only known files go with a model, since any other may be data or weights with the secrets."""
_NEVER_COPIED = ("*.safetensors", "*.bin", "*.pt", "*.pkl", ADAPTER_CONFIG, "zero_to_fp32.py")
_NEEDED = (ADAPTER_CONFIG, "*processor*.json", "tekken.json", "*.jinja", "*.tiktoken")
_WEIGHTS = ("*.safetensors", "*.bin", "*.index.json")
_VOCABULARIES = ("vocab.*", "merges.txt", "*.model", "*.model.v*", "*.tiktoken", "tekken.json")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def is_only_carried(name: str) -> bool:
    """Return whether a model's file, such as its licence, is kept only to be saved with it."""
    return not _matches(name, (*MODEL_FILES, *PYTORCH_FILES, *TOKENIZER_FILES))


def is_needed(name: str) -> bool:
    """Return whether a model would be served otherwise, or not at all, without one of its files."""
    return not is_only_carried(name) or _matches(name, _NEEDED)


def is_text(name: str) -> bool:
    """Return whether a model's file is more than its weights or a list of pieces of words."""
    return not _matches(name, (*_WEIGHTS, *_VOCABULARIES))


def side_files(folder: Path, patterns: Iterable[str] = TOKENIZER_FILES + OTHER_FILES) -> list[str]:
    """Return the names of a model's side files, without a trainer's state or its checkpoints."""
    files = (file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    names = {file.relative_to(folder).as_posix() for file in files}
    return sorted(name for name in names if not _matches(name, _NEVER_COPIED))


def copy_side_files(source: Path, tokenizer: Path, target: Path) -> None:
    """Copy the side files of the model in `source`, but with the tokenizer in `tokenizer`."""
    replaced = set(side_files(source, TOKENIZER_FILES))
    if stored_template(tokenizer) in (None, stored_template(source)):
        replaced.discard(_PROCESSOR_TEMPLATE)  # saving a tokenizer does not write this file
    homes = {name: source for name in side_files(source) if name not in replaced}
    homes |= dict.fromkeys(side_files(tokenizer, TOKENIZER_FILES), tokenizer)
    for name, home in homes.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(home / name, target / name)


def stored_template(folder: Path) -> str | None:
    """Return a folder's default chat template: its tokenizer's, or else its processor's."""
    in_json = ("tokenizer_config.json", "processor_config.json", _PROCESSOR_TEMPLATE)
    for name in (TEMPLATE, f"{_TEMPLATES}/default.jinja", *in_json):
        if (file := folder / name).is_file() and (template := _read_template(file)):
            return template
    return None


def _read_template(file: Path) -> str | None:
    try:
        text = file.read_text("utf-8")
        found = json.loads(text).get("chat_template") if file.suffix == ".json" else text
        if isinstance(found, list):
            found = {each["name"]: each["template"] for each in found}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file}: cannot be read: {describe(error)}") from None
    return found.get("default") if isinstance(found, dict) else found
