"""The true mask with a chosen share of errors, to measure what precision is worth."""

import math

import numpy as np
import torch
from torch import Tensor

from lacuna import InputError, Job, Localizer
from lacuna.api.method import JobPreview, OracleJob
from lacuna.common.settings import Fraction, PositiveFraction
from lacuna.methods.localizers.ranking import By, Part, parts_of
from lacuna.modeling.masks import Mask


class Oracle(Localizer):
    """The true forget mask, with some of its units swapped for false ones."""

    version = 1
    oracle = True
    space = {"purity": [0, 0.6, 0.8, 1]}

    purity: Fraction = 1.0
    """The share of the chosen units that are true. Any value below chance gives chance."""
    share: PositiveFraction | None = None
    """The share to choose of each MLP or matrix. The default is the true mask's."""
    by: By | None = None
    """The default is `neuron` where the true mask is made of neurons."""

    def check(self, preview: JobPreview) -> None:
        if self.by:
            parts_of(preview.model, self.by)

    def locate(self, job: Job) -> Mask:
        assert isinstance(job, OracleJob)
        rng = np.random.default_rng(job.seed)
        mask: dict[str, Tensor] = {}
        for part, true in self._truth(job):
            inside, outside = (np.flatnonzero(true.numpy() == label) for label in (True, False))
            size = len(inside) if self.share is None else round(self.share * true.numel())
            hits = round(size * max(self.purity, len(inside) / true.numel()))
            if hits > len(inside):
                raise InputError(
                    f"share: {part.names[0]} has too few true units for that at this purity; "
                    f"the most is {len(inside) / true.numel() / self.purity:.3f}"
                )
            chosen = torch.zeros(math.prod(part.shape), dtype=torch.bool)
            chosen[rng.permutation(inside)[:hits]] = True
            chosen[rng.permutation(outside)[: size - hits]] = True
            mask |= part.spread(chosen.view(part.shape))
        return mask

    def _truth(self, job: OracleJob) -> list[tuple[Part, Tensor]]:
        """Return each part that the true mask touches, and which of its units are true."""
        truth = {name: inside for name, inside in job.true_mask.items() if inside.any()}
        if self.by != "element" and (neurons := _as_neurons(job, truth)):
            return neurons
        if self.by == "neuron":
            raise InputError("by: this testbed's mask is not made of neurons alone; use element")
        return [(Part((name,), tuple(inside.shape)), inside) for name, inside in truth.items()]


def _as_neurons(job: Job, truth: Mask) -> list[tuple[Part, Tensor]] | None:
    try:
        parts = [part for part in parts_of(job.model, "neuron") if part.names[0] in truth]
    except InputError:  # the model has no neurons
        return None
    units = [(part, part.fold(part.names[0], truth[part.names[0]]) > 0) for part in parts]
    spread = {name: m for part, neurons in units for name, m in part.spread(neurons).items()}
    whole = spread.keys() == truth.keys() and all((spread[n] == truth[n]).all() for n in truth)
    return units if whole else None
