"""The shared core, and all that a plugin author imports.

Names load on first use, so that `lacuna --help` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lacuna.answers import Answers as Answers
    from lacuna.errors import InputError as InputError
    from lacuna.loss import Term as Term
    from lacuna.loss_method import LossMethod as LossMethod
    from lacuna.method import Job as Job
    from lacuna.method import Localizer as Localizer
    from lacuna.method import Method as Method
    from lacuna.recipe import Recipe as Recipe
    from lacuna.scorer import Exam as Exam
    from lacuna.scorer import Score as Score
    from lacuna.scorer import Scorer as Scorer
    from lacuna.training import fit as fit

_HOMES = {
    "Answers": "answers",
    "Exam": "scorer",
    "InputError": "errors",
    "Job": "method",
    "Localizer": "method",
    "LossMethod": "loss_method",
    "Method": "method",
    "Recipe": "recipe",
    "Score": "scorer",
    "Scorer": "scorer",
    "Term": "loss",
    "fit": "training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
