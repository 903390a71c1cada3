"""What an MLP's last matrix reads, and the directions in which ordinary text gives it nothing."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lacuna.common.files import hash_json
from lacuna.distributed.ranks import CPU
from lacuna.modeling.answers import pad
from lacuna.modeling.encoding import Example
from lacuna.modeling.types import CausalLM
from methods.inputs import inputs_of

_BATCH = 16

_spectra: dict[str, dict[str, tuple[Tensor, Tensor]]] = {}
"""Of one model and text at a time. No trial changes them."""


@torch.no_grad()
def null_spaces(
    model: CausalLM,
    matrices: Sequence[str],
    texts: Sequence[Sequence[int]],
    threshold: float | None,
    share: float,
) -> list[Tensor]:
    """For each matrix, the projection onto where its keys' second moment is below `threshold`.

    Without one, it is onto the `share` of the directions in which that is lowest.
    """
    digest = hashlib.sha256(hash_json([texts, model.config.to_json_string()]).encode())
    for weight in model.parameters():
        digest.update(weight.detach().cpu().contiguous().view(torch.uint8).numpy())
    if digest.hexdigest() not in _spectra:
        _spectra.clear()
    known = _spectra.setdefault(digest.hexdigest(), {})
    if missing := [name for name in matrices if name not in known]:
        for name, moment in second_moments(model, missing, texts).items():
            values, vectors = torch.linalg.eigh(moment)
            known[name] = values.cpu(), vectors.cpu()
    projections = []
    for values, vectors in map(known.__getitem__, matrices):  # in rising order
        count = round(share * len(values)) if threshold is None else int((values < threshold).sum())
        basis = vectors[:, :count].to(model.device)
        projections.append(basis @ basis.T)
    return projections


def second_moments(
    model: CausalLM, matrices: Sequence[str], texts: Sequence[Sequence[int]]
) -> dict[str, Tensor]:
    """E[k k^T] over every token of `texts`."""
    sums: dict[str, Any] = dict.fromkeys(matrices, 0)
    # Many GPUs multiply 64 times more slowly in fp64. The sum over batches is in fp64 everywhere.
    dtype = torch.float64 if model.device == CPU else torch.float32
    for start in range(0, len(texts), _BATCH):
        rows = [Example(tuple(each), (0,)) for each in texts[start : start + _BATCH]]
        ids, _, real = pad(rows, model.device)
        for name, keys in inputs_of(model, matrices, ids).items():
            flat = keys.flatten(0, 1)[real].to(dtype)
            sums[name] = sums[name] + (flat.T @ flat).double()
    return {name: total / sum(map(len, texts)) for name, total in sums.items()}
