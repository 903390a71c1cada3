"""Everything that measures an unlearned model, by the names that sweep files use."""

from lacuna import Scorer
from scorers.attacks.ablate import Ablate
from scorers.attacks.logit_lens import LogitLens
from scorers.attacks.patching import Patching
from scorers.attacks.prompt import Prompt
from scorers.attacks.quantize import Quantize
from scorers.attacks.relearn import Relearn, RelearnHalf
from scorers.attacks.sample import Sample
from scorers.attacks.soft_prompt import SoftPrompt
from scorers.gradient_conflict import GradientConflict
from scorers.harness import LmEval
from scorers.hidden_costs import HiddenCosts
from scorers.linkage.scorer import Linkage
from scorers.membership import Membership
from scorers.perplexity import Perplexity
from scorers.precision import Precision
from scorers.recall import Recall
from scorers.requests import Requests
from scorers.suites.muse import Muse
from scorers.suites.rwku import Rwku
from scorers.suites.tofu import Tofu
from scorers.suites.wmdp import Wmdp
from scorers.utility import Utility

SCORERS: dict[str, type[Scorer]] = {
    "recall": Recall,
    "utility": Utility,
    "precision": Precision,
    "linkage": Linkage,
    "relearn": Relearn,
    "relearn_half": RelearnHalf,
    "quantize": Quantize,
    "prompt": Prompt,
    "sample": Sample,
    "soft_prompt": SoftPrompt,
    "ablate": Ablate,
    "logit_lens": LogitLens,
    "patching": Patching,
    "membership": Membership,
    "perplexity": Perplexity,
    "lm_eval": LmEval,
    "gradient_conflict": GradientConflict,
    "hidden_costs": HiddenCosts,
    "rwku": Rwku,
    "tofu": Tofu,
    "muse": Muse,
    "wmdp": Wmdp,
    "requests": Requests,
}
