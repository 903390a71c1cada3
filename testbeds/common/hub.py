"""Finds a model in a folder, or on the Hugging Face Hub."""

from collections.abc import Sequence
from pathlib import Path

from lacuna.common.downloads import download
from lacuna.common.errors import InputError, about
from lacuna.common.files import user_path
from lacuna.filtering.output_names import REQUESTS
from lacuna.modeling.side_files import MODEL_FILES, OTHER_FILES, PYTORCH_FILES, TOKENIZER_FILES

ALL_FILES = (*MODEL_FILES, *TOKENIZER_FILES, *OTHER_FILES)


def find_model(
    use: str, revision: str | None, base: Path, patterns: Sequence[str] = ALL_FILES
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
        if patterns == ALL_FILES and not any(folder.glob("*model*.safetensors")):
            download(use, commit, PYTORCH_FILES)
    return folder, {use: commit}
