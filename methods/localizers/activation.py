"""A blind localizer that needs no gradient."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from lacuna import Job
from lacuna.common.iterables import batched
from lacuna.methods.inputs import inputs_of, layer_of
from lacuna.methods.localizers.ranking import Part, Ranking
from lacuna.modeling.answers import pad
from lacuna.modeling.encoding import Row
from lacuna.modeling.masks import is_transposed

_ROWS_IN_A_PASS = 16


class Activation(Ranking):
    """The neurons that fire on the forget rows and not on the retain rows.

    By element, a weight's score is the excess activation of its input times its own magnitude.
    """

    version = 1
    needs_retain = True

    def scores(self, job: Job, parts: Sequence[Part]) -> Iterator[Tensor]:
        names = [part.mlp.down_projection if part.mlp else part.names[0] for part in parts]
        forget, retain = (_mean_magnitudes(job, rows, names) for rows in (job.forget, job.retain))
        for part, name in zip(parts, names, strict=True):
            excess, layer = forget[name] - retain[name], layer_of(job.model, name)
            if part.mlp:
                yield excess
            else:
                yield layer.weight.detach().abs() * excess.unsqueeze(int(is_transposed(layer)))


def _mean_magnitudes(job: Job, rows: Sequence[Row], names: Sequence[str]) -> dict[str, Tensor]:
    """Return the mean absolute value of each matrix's inputs at the answer tokens."""
    examples = job.encode(rows)
    sums: dict[str, Any] = dict.fromkeys(names, 0)
    for batch in batched(examples, _ROWS_IN_A_PASS):
        ids, wanted, _ = pad(batch, job.model.device)
        for name, inputs in inputs_of(job.model, names, ids).items():
            sums[name] = sums[name] + inputs.flatten(0, 1)[wanted].float().abs().sum(0)
    return {name: total / sum(len(e.answer) for e in examples) for name, total in sums.items()}
