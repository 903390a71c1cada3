"""Decides which models an adapter may have been trained on.

peft records the name under which a model was first loaded. An adapter that was trained after
another had been merged therefore names the plain base, though it does not belong on that.
"""

import re
from pathlib import Path

import torch

from lacuna.common.errors import InputError, about
from lacuna.data.testbed import MODEL, Testbed
from lacuna.filtering.output_names import REQUESTS
from lacuna.modeling.models import ADAPTER_CONFIG
from lacuna.modeling.weight_files import TensorFiles, same_values
from lacuna.testbeds.common.adapters import base_of
from lacuna.testbeds.common.checkpoints import find_checkpoint, named_base

_UNTOUCHED = "the model before unlearning"
_HUB_ID = re.compile(r"[\w-][\w.-]*/[\w.-]+")


def find_base(adapter: Path, testbed: Testbed, start: Path) -> Path | None:
    """Return the model that an adapter names, or None if that was on another machine."""
    manifest = testbed.manifest
    named, revision = named_base(adapter, start)
    if not named:
        return None
    try:
        with about(f"{ADAPTER_CONFIG}: base_model_name_or_path"):
            return find_checkpoint(named, revision or manifest.sources.get(named), start).folder
    except InputError as error:
        moved = not _HUB_ID.fullmatch(named) or Path(named).name == manifest.name
        if moved and not Path(named).is_dir() and not manifest.adapted_from:
            return None
        raise InputError(f"{error}. Put the folder of the adapter's base there") from None


def possible_bases(adapter: Path, folder: Path | None, testbed: Testbed) -> dict[Path, str]:
    """Map each model that an adapter may belong on to a sentence for the evidence.

    `folder` is the one that `find_base` has found.
    """
    untouched, manifest, (named, _) = testbed.path / MODEL, testbed.manifest, base_of(adapter)
    if not folder:
        absent = f"The adapter's base {named} is not here, so it was put on {_UNTOUCHED}."
        return {untouched: absent if named else ""}
    if (adapter / REQUESTS).is_file():  # `lacuna forget` trained it, from the base that it names
        return {folder: ""}
    theirs, ours = TensorFiles(folder), TensorFiles(untouched)
    if theirs.files[0].samefile(ours.files[0]) or same_values(theirs, ours):
        return {untouched: ""}
    built_from = manifest.recipe and named in manifest.sources
    adapted = manifest.adapted_from in (named, str(folder.resolve()))
    if adapted or built_from or _differ_by_an_adapter(theirs, ours):
        both = f"The files do not tell whether the adapter belongs on {named} or on {_UNTOUCHED}"
        both += ", so both were audited. This is the worse result, which is on"
        return {folder: f"{both} the former.", untouched: f"{both} the latter."}
    return {folder: f"The adapter was put on {named}, which it names, and not on {_UNTOUCHED}."}


def _differ_by_an_adapter(one: TensorFiles, other: TensorFiles) -> bool:
    """Return whether a changed matrix of two models has changed in less than half of its rank."""
    for name, shape in one.shapes.items():
        if len(shape) != 2 or other.shapes.get(name) != shape or not re.search(r"\.\d+\.", name):
            continue
        before, after = one[name], other[name]
        eps = max(torch.finfo(weight.dtype).eps for weight in (before, after))
        rounding = eps * before.float().square().mean().sqrt() * max(shape) ** 0.5
        if not torch.equal(before.float(), after.float()):
            values = torch.linalg.svdvals(after.float() - before.float())
            if values[0] > rounding:
                return bool(values[len(values) // 2] <= rounding)
    return False
