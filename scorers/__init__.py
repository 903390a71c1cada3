"""Everything that measures an unlearned model, by the names that sweep files use."""

from lacuna import Scorer
from scorers.attacks.prompt import Prompt
from scorers.attacks.quantize import Quantize
from scorers.attacks.relearn import Relearn
from scorers.attacks.sample import Sample
from scorers.gradient_conflict import GradientConflict
from scorers.harness import LmEval
from scorers.hidden_costs import HiddenCosts
from scorers.membership import Membership
from scorers.perplexity import Perplexity
from scorers.precision import Precision
from scorers.recall import Recall
from scorers.suites.rwku import Rwku
from scorers.suites.tofu import Tofu
from scorers.utility import Utility

SCORERS: dict[str, type[Scorer]] = {
    "recall": Recall,
    "utility": Utility,
    "precision": Precision,
    "relearn": Relearn,
    "quantize": Quantize,
    "prompt": Prompt,
    "sample": Sample,
    "membership": Membership,
    "perplexity": Perplexity,
    "lm_eval": LmEval,
    "gradient_conflict": GradientConflict,
    "hidden_costs": HiddenCosts,
    "rwku": Rwku,
    "tofu": Tofu,
}
