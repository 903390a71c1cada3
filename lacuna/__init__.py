"""The library: `audit`, and all that a plugin author imports.

Names load on first use, so that `lacuna --help` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lacuna.api.loss_method import LossMethod as LossMethod
    from lacuna.api.method import Job as Job
    from lacuna.api.method import Localizer as Localizer
    from lacuna.api.method import Method as Method
    from lacuna.api.scorer import Exam as Exam
    from lacuna.api.scorer import Score as Score
    from lacuna.api.scorer import Scorer as Scorer
    from lacuna.auditing.api import audit as audit
    from lacuna.auditing.callback import AuditCallback as AuditCallback
    from lacuna.auditing.output.result import AuditResult as AuditResult
    from lacuna.common.errors import InputError as InputError
    from lacuna.modeling.answers import Answers as Answers
    from lacuna.modeling.encoding import Example as Example
    from lacuna.modeling.encoding import Row as Row
    from lacuna.scoring.attack import Attack as Attack
    from lacuna.training.loop import fit as fit
    from lacuna.training.loss import Term as Term
    from lacuna.training.recipe import Recipe as Recipe
    from lacuna.training.stages import TrainingState as TrainingState
    from lacuna.training.step import TrainingStep as TrainingStep
    from lacuna.training.weights import Weights as Weights

_HOMES = {
    "Answers": "modeling.answers",
    "Attack": "scoring.attack",
    "AuditCallback": "auditing.callback",
    "AuditResult": "auditing.output.result",
    "Exam": "api.scorer",
    "Example": "modeling.encoding",
    "InputError": "common.errors",
    "Job": "api.method",
    "Localizer": "api.method",
    "LossMethod": "api.loss_method",
    "Method": "api.method",
    "Recipe": "training.recipe",
    "Row": "modeling.encoding",
    "Score": "api.scorer",
    "Scorer": "api.scorer",
    "Term": "training.loss",
    "TrainingState": "training.stages",
    "TrainingStep": "training.step",
    "Weights": "training.weights",
    "audit": "auditing.api",
    "fit": "training.loop",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
