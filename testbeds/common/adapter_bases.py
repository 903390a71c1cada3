"""Decides which models an adapter may have been trained on.

peft records the name under which a model was first loaded. An adapter that was trained after
another had been merged therefore names the plain base, though it does not belong on that.
"""

import re
from pathlib import Path

import torch

from lacuna.data.testbed import MODEL, Testbed
from lacuna.filtering.output_names import REQUESTS
from lacuna.modeling.weight_files import TensorFiles, same_values
from lacuna.testbeds.common.adapters import base_of

_UNTOUCHED = "the model before unlearning"


def possible_bases(adapter: Path, folder: Path, testbed: Testbed) -> dict[Path, str]:
    """Map each model that an adapter may belong on to a sentence for the evidence.

    `folder` is the one that it names.
    """
    untouched, manifest, (named, _) = testbed.path / MODEL, testbed.manifest, base_of(adapter)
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
