"""The keys that an MLP's down projection reads, and their null space on ordinary text."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lacuna import Job
from lacuna.common.files import hash_json
from lacuna.common.iterables import batched
from lacuna.distributed.ranks import CPU
from lacuna.modeling.answers import pad
from lacuna.modeling.encoding import Example
from lacuna.modeling.interventions import inputs_of
from lacuna.modeling.types import CausalLM

_BATCH = 16


@torch.no_grad()
def null_spaces(
    job: Job,
    matrices: Sequence[str],
    texts: Sequence[Sequence[int]],
    threshold: float | None,
    share: float,
) -> list[Tensor]:
    """Return each matrix's projection onto the null space of its keys on `texts`.

    The null space is spanned by the eigenvectors of the keys' second moment whose eigenvalues are
    below `threshold` or, without a threshold, among the lowest `share`.
    """
    model = job.model
    digest = hashlib.sha256(hash_json([texts, model.config.to_json_string()]).encode())
    for weight in model.parameters():
        digest.update(weight.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    # The spectra are large, so only those of the latest model and text are kept.
    if job.cache.get("alphaedit", [None])[0] != digest.hexdigest():
        job.cache["alphaedit"] = digest.hexdigest(), {}
    spectra = job.cache["alphaedit"][1]
    if missing := [name for name in matrices if name not in spectra]:
        for name, moment in second_moments(model, missing, texts).items():
            spectra[name] = [part.cpu() for part in torch.linalg.eigh(moment)]
    projections = []
    for values, vectors in map(spectra.get, matrices):  # the eigenvalues are in rising order
        count = round(share * len(values)) if threshold is None else int((values < threshold).sum())
        basis = vectors[:, :count].to(model.device)
        projections.append(basis @ basis.T)
    return projections


def second_moments(
    model: CausalLM, matrices: Sequence[str], texts: Sequence[Sequence[int]]
) -> dict[str, Tensor]:
    """Return each matrix's E[k k^T] over every token of `texts`."""
    sums: dict[str, Any] = dict.fromkeys(matrices, 0)
    # Many GPUs multiply 64 times more slowly in fp64. The sum over batches is in fp64 everywhere.
    dtype = torch.float64 if model.device == CPU else torch.float32
    for batch in batched([Example(tuple(text), (0,)) for text in texts], _BATCH):
        real = pad(batch, model.device)[2]
        for name, keys in inputs_of(model, matrices, batch).items():
            flat = keys.flatten(0, 1)[real].to(dtype)
            sums[name] = sums[name] + (flat.T @ flat).double()
    return {name: total / sum(map(len, texts)) for name, total in sums.items()}
