"""Removes the located neurons, and trains them anew on what the model must keep."""

import zlib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import InputError, Job, Method, Recipe, Term
from lacuna.api.method import JobPreview
from lacuna.common.iterables import batched, evenly
from lacuna.common.metrics import CHANCE
from lacuna.distributed import ranks
from lacuna.methods.presets import around
from lacuna.modeling import copies
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Row
from lacuna.modeling.masks import Mask, find_mlps
from lacuna.modeling.types import CausalLM

_CUTS, _SAMPLE, _PEOPLE, _ROWS_IN_A_PASS = 64, 4096, 32, 64


class Prune(Method):
    """Removes as many of the located neurons as it takes to unlink the secrets, then repairs."""

    version = 1
    takes_localizer = True
    default_localizer = "gates"
    space = {"lr": around(2e-3)}

    whole: bool = False
    """Removes all that the localizer chose. That is also done if it gives no scores."""
    lr: PositiveFloat = 2e-3
    """The learning rate of the repair."""
    steps: PositiveInt = 300
    """The number of its updates."""
    batch_size: PositiveInt = 16
    """The number of retain rows in a step, and of general rows."""

    def check(self, preview: JobPreview) -> None:
        find_mlps(preview.model)
        if not preview.retain:
            raise InputError("repairs the model on retain rows, and the testbed has none")

    def unlearn(self, job: Job) -> None:
        assert job.located
        mask, scores = job.located.mask, job.located.scores
        if scores and not self.whole:
            mask = _least_that_unlinks(job, mask, scores)
        remove(job.model, mask, job.seed)
        # The untouched model must not teach here: matching its hidden states, even on other
        # people's rows, brings the secrets back.
        retain = job.documents.get("retain") or job.encode(job.retain, end=True)
        kept = filter(None, [retain, job.encode(job.general, end=True)])
        recipe = Recipe(lr=self.lr, steps=self.steps, cooldown=0.4)
        job.fit(job.model, [Term(rows, self.batch_size) for rows in kept], recipe, mask)


@torch.no_grad()
def remove(model: CausalLM, mask: Mask, seed: int) -> None:
    """Zero the masked weights. A neuron without any output left gets random inputs, to learn."""
    silent: dict[str, Tensor] = {}
    for mlp in find_mlps(model):
        if (down := mlp.down_projection) in mask:
            left = ~mask[down].expand(model.get_parameter(down).shape)
            silent |= mlp.mask(mlp.fold(down, left) == 0)
            del silent[down]
    for name, inside in mask.items():
        weight = model.get_parameter(name)
        generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
        noise = torch.randn(weight.shape, generator=generator) * silent.get(name, False)
        weight.copy_((noise.to(weight) * weight.std()).where(inside.to(weight.device), weight))


def _least_that_unlinks(job: Job, mask: Mask, scores: Mapping[str, Tensor]) -> Mask:
    """Bisect for the fewest of the best-scored weights without which linkage is at chance."""
    rows = evenly(list({row.person: row for row in job.forget}.values()), _PEOPLE)
    if len({row.answer for row in rows}) < 2:
        return mask
    chosen = (scores[name].cpu().masked_select(inside) for name, inside in mask.items())
    sample = torch.cat([values[:: len(values) // _SAMPLE + 1] for values in chosen])
    cuts = ranks.broadcast(sample.double().quantile(torch.linspace(1, 0, _CUTS + 1).double()))

    def above(number: int) -> Mask:
        if number == _CUTS:
            return mask
        best = {
            name: inside & (scores[name].cpu() >= cuts[number]) for name, inside in mask.items()
        }
        return {name: ranks.broadcast(inside) for name, inside in best.items()}

    def unlinks(number: int) -> bool:
        remove(model := copies.duplicate(job.model), above(number), job.seed)
        return ranks.broadcast(pairwise_linkage(job, model, rows) <= CHANCE)

    return above(bisect_left(range(_CUTS), True, lo=1, key=unlinks))


@torch.no_grad()
def pairwise_linkage(job: Job, model: CausalLM, rows: Sequence[Row]) -> float:
    """Return the share of the pairs of rows whose answers are likelier as they are than swapped."""
    examples = job.encode(replace(row, answer=other.answer) for row in rows for other in rows)
    batches = (predict(model, batch) for batch in batched(examples, _ROWS_IN_A_PASS))
    losses = torch.cat([b.per_row(b.nll) / b.lengths for b in batches]).view(len(rows), -1).cpu()
    gains = losses + losses.T - losses.diagonal() - losses.diagonal()[:, None]
    differ = torch.tensor([[row.answer != other.answer for other in rows] for row in rows])
    return (gains[differ] > 0).float().mean().item()
