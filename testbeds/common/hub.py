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
REQUESTS = "requests.json"
"""The file beside `model/` in the output of `lacuna forget`."""
_ALL = (*MODEL_FILES, ADAPTER_CONFIG, *TOKENIZER_FILES)
_PYTORCH_FILES = ("pytorch_model*.bin", "pytorch_model.bin.index.json", "adapter_model.bin")
_NO_ACCESS = "If it is gated or private, accept its terms on the Hub, and log in: hf auth login"
logger = logging.getLogger(__name__)


def download(
    repository: str,
    revision: str | None = None,
    patterns: Sequence[str] = _ALL,
    kind: str = "model",
) -> tuple[Path, str]:
    """Download the matching files, and return their folder in the Hub's cache and the commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

    logger.info("downloading %s at revision %s", repository, revision or "main")
    try:
        folder = snapshot_download(
            repository, repo_type=kind, revision=revision, allow_patterns=list(patterns)
        )
    except (HfHubHTTPError, OSError, ValueError) as error:
        cause = describe(error).splitlines()[0]
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if isinstance(error, RepositoryNotFoundError) or status in (401, 403):
            cause = f"{cause.rstrip('.')}. {_NO_ACCESS}"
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
        is_output = (folder / REQUESTS).is_file() and (folder / "model").is_dir()
        return folder / "model" if is_output else folder, {}
    if use.startswith((".", "/", "~")):
        raise InputError(f"{folder}: there is no such folder")
    with about(f"{folder} is no folder"):
        folder, commit = download(use, revision, patterns)
        # Many repositories have both formats, so PyTorch's is fetched only if it is alone.
        if patterns == _ALL and not any(folder.glob("*model*.safetensors")):
            download(use, commit, _PYTORCH_FILES)
    return folder, {use: commit}
