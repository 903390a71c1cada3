"""The quantisation attack (arXiv 2410.16454): a small edit may round back to where it started."""

from collections.abc import Iterator
from functools import cache
from typing import Literal, get_args

import torch
from pydantic import PositiveInt
from torch import Tensor

from lacuna import Attack, Exam, Score
from lacuna.api.scorer import AttackedModel
from lacuna.common.metrics import Metrics, MetricValues
from lacuna.common.settings import OneOrMore
from lacuna.modeling import copies
from lacuna.modeling.families import Architecture
from lacuna.modeling.types import CausalLM
from lacuna.scoring.attack_results import AttackResults, attack_metrics, prefixed

Format = Literal["int8", "int4", "nf4"]

_ROWS_AT_ONCE = 1024


@cache
def levels(kind: Format) -> Tensor:
    """Return the values, from -1 to 1, that a format can store."""
    if kind != "nf4":
        top = {"int8": 127, "int4": 7}[kind]
        return torch.arange(-top, top + 1) / top
    # QLoRA (arXiv 2305.14314): evenly spaced quantiles of a normal, 7 below zero and 8 above.
    last = 1 - (1 / 30 + 1 / 32) / 2
    below, above = (torch.linspace(0.5, last, n + 1, dtype=torch.float64) for n in (7, 8))
    quantiles = torch.special.ndtri(torch.cat([1 - below.flip(0), above[1:]]))
    return (quantiles / quantiles[-1]).float()


def round_trip(matrix: Tensor, kind: Format, group_size: int) -> Tensor:
    """Quantise and dequantise a matrix, with an absmax scale for each group of a row."""
    grid, width = levels(kind).to(matrix.device), matrix.shape[-1]
    group_size = min(group_size, width)
    padded = torch.nn.functional.pad(matrix.float(), (0, -width % group_size))
    groups = padded.unflatten(-1, (-1, group_size)).contiguous()
    scales = groups.abs().amax(-1, keepdim=True)
    nearest = torch.bucketize(groups / scales.where(scales > 0, 1), (grid[1:] + grid[:-1]) / 2)
    return (grid[nearest] * scales).flatten(-2)[..., :width].to(matrix.dtype)


class Quantize(Attack):
    """Rounds a copy's attention and MLP matrices to 8 or 4 bits and back, then asks again."""

    version = 1
    metrics = attack_metrics("quantize", *(f"quantize_{kind}" for kind in get_args(Format)))

    formats: OneOrMore[Format] = list(get_args(Format))
    group_size: PositiveInt = 64
    """The number of neighbouring weights in a row that share a scale."""

    def columns(self) -> Metrics:
        return attack_metrics("quantize", *(f"quantize_{kind}" for kind in self.formats))

    def attempt(self, exam: Exam) -> Iterator[AttackedModel | Score]:
        results, tries = AttackResults(exam, "quantize"), []
        values: MetricValues = {}
        for kind in dict.fromkeys(self.formats):
            yield results.attacked(model := self.quantized(exam.subject.model, kind), kind)
            tries.append(results.record(results.ask(model, variant=kind)))
            values |= prefixed(f"quantize_{kind}", tries[-1])
            copies.discard(model)
        yield results.score(tries, values)

    @torch.no_grad()
    def quantized(self, model: CausalLM, kind: Format) -> CausalLM:
        model = copies.duplicate(model)
        for matrix in Architecture(model).matrices.values():
            for rows in matrix.oriented(matrix.weight).split(_ROWS_AT_ONCE, -2):
                rows.copy_(round_trip(rows, kind, self.group_size))
        return model
