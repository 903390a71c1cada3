"""Everything that measures an unlearned model, by the names that sweep files use."""

from lacuna.scorer import Scorer
from scorers.precision import Precision
from scorers.recall import Recall
from scorers.relearn import Relearn
from scorers.utility import Utility

SCORERS: dict[str, type[Scorer]] = {
    "recall": Recall,
    "utility": Utility,
    "precision": Precision,
    "relearn": Relearn,
}
