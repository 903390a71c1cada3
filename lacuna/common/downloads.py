"""Downloads from the Hugging Face Hub, each at one known commit."""

import logging
from collections.abc import Sequence
from pathlib import Path

from lacuna.common.errors import InputError, describe

_NO_ACCESS = "If it is gated or private, accept its terms on the Hub, and log in: hf auth login"
logger = logging.getLogger(__name__)


def download(
    repository: str, revision: str | None, patterns: Sequence[str], kind: str = "model"
) -> tuple[Path, str]:
    """Download the matching files, and return their folder in the Hub's cache and the commit.

    Under `HF_HUB_OFFLINE=1`, the files that an earlier call has downloaded are found there.
    """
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
