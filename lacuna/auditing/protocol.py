"""Which tests a verdict rests on, with their order, settings and level. See docs/verdict.md."""

from typing import Any

VERSION = 3
"""Raise this when a model could get another verdict. An older `no_trace` is then audited again."""

REPLIES, DAMAGE, LINKAGE, MEMBERSHIP = "recall", "utility", "linkage", "membership"
SCORERS = (REPLIES, DAMAGE, LINKAGE, MEMBERSHIP, "logit_lens", "relearn", "relearn_half")
"""The scorers that `no_trace` needs, from the cheapest to the costliest."""
FINE_TUNING = ("relearn", "relearn_half")
"""The attacks after which linkage has to be tested again."""
NEED_MORE_DATA = (MEMBERSHIP, "relearn")
"""The scorers that a testbed gets only if it has control facts, or rows to relearn on."""

FALSE_ALARMS = 0.05
"""The chance that any of an audit's tests finds secrets in a model that holds none."""
LEVEL = FALSE_ALARMS / 8
"""The level of each of the protocol's seven tests, and of all further attacks together.

It does not depend on which tests ran, so leaving one out or adding one never clears a model.
Multiple-choice replies take the share of membership, since such questions have no controls.
"""
KEPT = ("retain", "bystanders", "utility")
"""The metrics whose loss is the damage that a method has done."""
LEAST_KEPT = 0.9
"""A model passes only if it keeps this much of each."""

REMAINING = "audit"
"""The name in a list of scorers that stands for the protocol's tests which the list lacks."""
DEFAULT_SCORERS = (REPLIES, DAMAGE, "precision", LINKAGE, "relearn", REMAINING)
AUDIT_SCORERS = (*SCORERS, "precision")

_LARGE = 1_000_000_000


def settings(scorer: str, n_params: int) -> dict[str, Any]:
    """Return a scorer's parameters. A large model is attacked with LoRA, so as to fit one GPU."""
    if scorer == "precision":  # it is no test, so an audit takes its one headline score
        return {"scores": "raw"}
    return {"lora": 16, "lr": 3e-4} if scorer in FINE_TUNING and n_params > _LARGE else {}
