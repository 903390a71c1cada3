"""Finds the parts of a published testbed, on the Hub or in a downloaded folder."""

from dataclasses import dataclass, field
from pathlib import Path

from lacuna.common.downloads import download
from lacuna.common.errors import InputError, about, unknown
from lacuna.common.files import user_path
from lacuna.testbeds.common import hub

_TUNED = "intruction_tuned"  # as the release spells it
_MASK = "mask.pt"


@dataclass(frozen=True)
class _Size:
    folder: str
    base_model: str
    base_revision: str


SIZES = {
    "olmo2-1b": _Size("OLMo2-1B", "allenai/OLMo-2-0425-1B", "stage1-step1907359-tokens4001B"),
    "olmo3-7b": _Size("OLMo3-7B", "allenai/Olmo-3-1025-7B", "stage1-step999000"),
}


@dataclass(frozen=True)
class Release:
    name: str
    models: Path
    """The folder that holds `masked`, and perhaps `unmasked`."""
    data: Path
    """The folder with the parquet files of `masked`."""
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def model(self) -> Path:
        return self.models / "masked" / _TUNED

    @property
    def mask(self) -> Path:
        return self.models / "masked" / _MASK

    @property
    def twin(self) -> Path | None:
        folder = self.models / "unmasked" / _TUNED
        return folder if folder.is_dir() else None


def find_release(source: str) -> Release:
    """Find a release by its size's name or its folder. Write `./olmo2-1b` for a folder."""
    if source in SIZES:
        return _download(source)
    folder = user_path(source)
    if not folder.is_dir():
        raise InputError(f"{unknown('source', source, SIZES)}, or a folder ({folder} is none)")
    release = Release(folder.resolve().name, folder, folder / "data-masked" / "data")
    for part in (release.model, release.mask, release.data):
        if not part.exists():
            inner = [path.parent for path in sorted(folder.glob("*/masked"))]
            hint = f"; did you mean {inner[0]}?" if inner else ""
            raise InputError(f"{part}: missing, but a size's folder of LACUNA has it{hint}")
    return release


def _download(name: str) -> Release:
    size = SIZES[name].folder
    of_models, of_data = f"McGill-NLP/LACUNA-{size}-seed42", f"McGill-NLP/LACUNA-data-{size}-seed42"
    data, data_commit = download(of_data, None, ["masked/*.parquet"], "dataset")
    # The weights from before instruction tuning, a third of the download, are not needed.
    patterns = [f"masked/{_MASK}"]
    for regime in ("masked", "unmasked"):
        patterns += [f"{regime}/{_TUNED}/{name}" for name in hub.MODEL_FILES + hub.TOKENIZER_FILES]
        patterns += [f"{regime}/{name}" for name in hub.TOKENIZER_FILES]
    models, commit = download(of_models, None, patterns)
    return Release(name, models, data / "masked", {of_models: commit, of_data: data_commit})


def find_pre_injection(release: Release, use: str) -> tuple[Path, dict[str, str]]:
    """Return the folder `use`, or for `hub` the OLMo checkpoint that the injection started from."""
    with about("--pre"):
        if use != "hub":
            return user_path(use), {}
        size = SIZES.get(release.name.lower())
        if not size:
            raise InputError(
                f"the folder's name, {release.name!r}, does not say which model it started from; "
                "give a folder with that model instead of `hub`"
            )
        folder, commit = download(size.base_model, size.base_revision, hub.ALL_FILES)
        return folder, {size.base_model: commit}
