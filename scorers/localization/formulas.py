"""LACUNA's 13 scores. docs/reference/localization.md lists them."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AfterValidator
from torch import Tensor

from lacuna import InputError
from lacuna.common.errors import unknown
from lacuna.common.settings import OneOrMore
from lacuna.scorers.localization.tensor_view import TensorChunk

EPSILON = 1e-10

Need = Literal["pre", "twin", "other_fields"]
NEEDS: dict[str, Need | None] = {
    "raw": None,
    "qtile": None,
    "layernorm": None,
    "signrev": "pre",
    "reversal": "pre",
    "dirreversal": "pre",
    "compnorm": "twin",
    "contrast": "twin",
    "contrastnorm": "twin",
    "contrastln": "twin",
    "eratio": "twin",
    "crossfield": "other_fields",
    "composite": None,
}
"""Maps each score to the optional input that it needs."""


def check_score_name(name: str) -> str:
    if name not in NEEDS:
        raise InputError(unknown("score", name, NEEDS))
    return name


ScoreNames = OneOrMore[Annotated[str, AfterValidator(check_score_name)]]

SCALED = {"layernorm": "raw", "compnorm": "raw", "contrastln": "contrast"}
"""Scores that are another score divided by a statistic, and so need no sort of their own."""

FEATURES = [name for name in NEEDS if name not in ("qtile", "crossfield", "composite")]
"""The scores that `composite` is fitted on."""

FORMULAS: dict[str, Callable[[TensorChunk], Tensor]] = {
    "raw": lambda p: p.size,
    "signrev": lambda p: (p.j * p.d).neg_(),
    "reversal": lambda p: (j := p.j.abs()).sub((p.d + p.j).abs_()).div_(j.add_(EPSILON)),
    "dirreversal": lambda p: p.j.sign().mul_(p.d).neg_().div_(p.j.abs().add_(EPSILON)),
    "contrast": lambda p: p.size - p.u,
    "contrastnorm": lambda p: (p.size - p.u).div_(p.size + p.u).nan_to_num_(0),
    "eratio": lambda p: p.size / (p.u + EPSILON),
}
