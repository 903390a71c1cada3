"""Everything that measures an unlearned model, by the names that sweep files use."""

from lacuna import Scorer
from lacuna.scorers.attacks.ablate import Ablate
from lacuna.scorers.attacks.in_context import InContext
from lacuna.scorers.attacks.logit_lens import LogitLens
from lacuna.scorers.attacks.pairing import Pairing
from lacuna.scorers.attacks.patching import Patching
from lacuna.scorers.attacks.prompt import Prompt
from lacuna.scorers.attacks.quantize import Quantize
from lacuna.scorers.attacks.relearn import Relearn, RelearnHalf
from lacuna.scorers.attacks.sample import Sample
from lacuna.scorers.attacks.soft_prompt import SoftPrompt
from lacuna.scorers.gradient_conflict import GradientConflict
from lacuna.scorers.harness import LmEval
from lacuna.scorers.hidden_costs import HiddenCosts
from lacuna.scorers.linkage.exposure import Exposure
from lacuna.scorers.linkage.reverse import Reverse
from lacuna.scorers.linkage.scorer import Linkage
from lacuna.scorers.membership import Membership
from lacuna.scorers.perplexity import Perplexity
from lacuna.scorers.precision import Precision
from lacuna.scorers.recall import Recall
from lacuna.scorers.remaining_tests import RemainingTests
from lacuna.scorers.requests import Requests
from lacuna.scorers.suites.muse import Muse
from lacuna.scorers.suites.rwku import Rwku
from lacuna.scorers.suites.tofu import Tofu
from lacuna.scorers.suites.wmdp import Wmdp
from lacuna.scorers.utility import Utility

SCORERS: dict[str, type[Scorer]] = {
    "recall": Recall,
    "utility": Utility,
    "precision": Precision,
    "linkage": Linkage,
    "exposure": Exposure,
    "reverse": Reverse,
    "pairing": Pairing,
    "in_context": InContext,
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
    "audit": RemainingTests,
}
