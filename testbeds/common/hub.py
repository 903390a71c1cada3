"""Downloads from the Hugging Face Hub, each at one known commit."""

import logging
from collections.abc import Sequence
from pathlib import Path

from lacuna.common.errors import InputError, about, describe
from lacuna.common.files import user_path
from lacuna.modeling.models import ADAPTER_CONFIG

MODEL_FILES = ("config.json", "generation_config.json", "*.safetensors", "*.safetensors.index.json")
TOKENIZER_FILES = (
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
    "*.model",
)
_ALL = (*MODEL_FILES, ADAPTER_CONFIG, *TOKENIZER_FILES)
logger = logging.getLogger(__name__)


def download(
    repository: str,
    revision: str | None = None,
    patterns: Sequence[str] = _ALL,
    kind: str = "model",
) -> tuple[Path, str]:
    """Download the matching files, and return their folder in the Hub's cache and the commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError

    logger.info("downloading %s at revision %s", repository, revision or "main")
    try:
        folder = snapshot_download(
            repository, repo_type=kind, revision=revision, allow_patterns=list(patterns)
        )
    except (HfHubHTTPError, OSError, ValueError) as error:
        cause = describe(error).splitlines()[0]
        raise InputError(f"the Hub does not give {repository!r}: {cause}") from None
    return Path(folder), Path(folder).name


def dataset_commit(repository: str, revision: str | None) -> str:
    """Return the commit that a data set's revision stands for."""
    return download(repository, revision, ["README.md"], "dataset")[1]


def find_model(
    use: str, revision: str | None, base: Path, patterns: Sequence[str] = _ALL
) -> tuple[Path, dict[str, str]]:
    """Return a model's folder and, if it was downloaded, its repository with the commit."""
    folder = user_path(use, base)
    if folder.is_dir():
        if revision:
            raise InputError(f"revision: {folder} is a folder, which has none")
        return folder, {}
    if use.startswith((".", "/", "~")):
        raise InputError(f"{folder}: there is no such folder")
    with about(f"{folder} is no folder"):
        folder, commit = download(use, revision, patterns)
    return folder, {use: commit}
