"""Reads open-unlearning's evaluation log of a retain model, which stands in for that model."""

from pathlib import Path

from pydantic import BaseModel, NonNegativeFloat, ValidationError

from lacuna.common.errors import InputError
from lacuna.common.settings import Fraction
from lacuna.data.items import ReferenceLog

_ADVICE = "give TOFU_EVAL.json or MUSE_EVAL.json"


class _Score(BaseModel):
    score: NonNegativeFloat


class _TruthRatios(BaseModel):
    value_by_index: dict[str, _Score]


class _Auc(BaseModel):
    agg_value: Fraction


class _Log(BaseModel):
    forget_truth_ratio: _TruthRatios | None = None
    mia_min_k: _Auc | None = None


def read_reference_log(file: Path, forget_items: int) -> ReferenceLog:
    """Return the log's figures as an item. `forget_items` counts TOFU's questions to forget."""
    try:
        log = _Log.model_validate_json(file.read_bytes())
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}") from None
    except ValidationError as error:
        [first, *_] = error.errors()
        cause = ": ".join(map(str, [file, *first["loc"], first["msg"]]))
        raise InputError(f"{cause}; {_ADVICE}") from None
    scores = log.forget_truth_ratio.value_by_index.values() if log.forget_truth_ratio else ()
    ratios = [entry.score for entry in scores]
    if not (ratios or log.mia_min_k):
        raise InputError(f"{file}: has neither forget_truth_ratio nor mia_min_k; {_ADVICE}")
    if ratios and len(ratios) != forget_items:
        cause = f"has {len(ratios)} truth ratios, but the split to forget has {forget_items}"
        raise InputError(f"{file}: {cause}, so it is the log of another split")
    auc = log.mia_min_k.agg_value if log.mia_min_k else None
    return ReferenceLog(truth_ratios=ratios, auc=auc)
