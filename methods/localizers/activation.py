"""A blind localizer that needs no gradient."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from lacuna import InputError, Job
from lacuna.common.iterables import batched
from lacuna.methods.localizers.ranking import Part, Ranking
from lacuna.modeling.answers import pad
from lacuna.modeling.encoding import Row
from lacuna.modeling.families import Architecture
from lacuna.modeling.interventions import inputs_of
from lacuna.modeling.types import CausalLM

_ROWS_IN_A_PASS = 16


class Activation(Ranking):
    """The neurons that fire on the forget rows and not on the retain rows.

    By element, a weight's score is the excess activation of its input times its own magnitude.
    """

    version = 1
    needs_retain = True

    def parts(self, model: CausalLM) -> list[Part]:
        if any(matrix.of_experts for matrix in Architecture(model).matrices.values()):
            cause = f"cannot read activations within the experts of {type(model).__name__}"
            raise InputError(f"{cause}; try saliency")
        return super().parts(model)

    def scores(self, job: Job, parts: Sequence[Part]) -> Iterator[Tensor]:
        names = [part.mlp.down_projection if part.mlp else part.names[0] for part in parts]
        forget, retain = (_mean_magnitudes(job, rows, names) for rows in (job.forget, job.retain))
        matrices = Architecture(job.model).matrices
        for part, name in zip(parts, names, strict=True):
            excess, matrix = forget[name] - retain[name], matrices[name]
            if part.mlp:
                yield excess
            else:
                yield matrix.weight.detach().abs() * matrix.oriented(excess[None])


def _mean_magnitudes(job: Job, rows: Sequence[Row], names: Sequence[str]) -> dict[str, Tensor]:
    """Return the mean absolute value of each matrix's inputs at the answer tokens."""
    examples = job.encode(rows)
    sums: dict[str, Any] = dict.fromkeys(names, 0)
    for batch in batched(examples, _ROWS_IN_A_PASS):
        wanted = pad(batch, job.model.device)[1]
        for name, inputs in inputs_of(job.model, names, batch).items():
            sums[name] = sums[name] + inputs.flatten(0, 1)[wanted].float().abs().sum(0)
    return {name: total / sum(len(e.answer) for e in examples) for name, total in sums.items()}
