"""Scales a method's weight change, and finds the scale for `scale: auto`.

With O the weights before unlearning and U those after it, the scaled model is O + scale (U - O).
It costs no training, so one run gives a whole curve of forgetting against damage (arXiv
2406.09179). U is rounded to the trial's dtype first, so that trials which share it agree bit for
bit with trials that train alone.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch

from lacuna.api.scorer import Exam
from lacuna.common.metrics import MetricValues
from lacuna.common.parallel import Dtype
from lacuna.modeling import copies
from lacuna.modeling.types import CausalLM
from lacuna.scorers.recall import Recall
from lacuna.scorers.utility import Utility
from orchestrator.config.spec import AutoScale
from orchestrator.results.pareto import Goal

SCALES = [step / 64 for step in range(1, 65)]
"""The scales among which `auto` chooses."""
_HEADROOM = 4 / 3
"""A scale that is chosen for other people is so many times the least, if the bounds allow it.

The least scale only just silences the hardest of the people at hand, and others are often harder.
"""

Curve = dict[float, MetricValues]
"""Maps each scale that was tried to its figures."""


@torch.no_grad()
def interpolate(
    model: CausalLM, before: CausalLM, after: CausalLM, scale: float, dtype: Dtype
) -> None:
    """Give `model` the weights `before + scale * (after - before)`, rounded to `dtype`."""
    weights = zip(model.parameters(), before.parameters(), after.parameters(), strict=True)
    for weight, *ends in weights:
        start, end = (copies.value_of(each).to(weight.device, torch.float32) for each in ends)
        weight.copy_(torch.lerp(start, end, scale).to(getattr(torch, dtype)))


def cheap_figures(exam: Exam) -> MetricValues:
    """Measure forgetting and each kind of damage, without any test of the verdict."""
    values = dict(Recall().score(exam).values)
    # Only a final exam measures the two kinds of damage that are particular to a corpus.
    return values | dict(Utility().score(replace(exam, final=exam.testbed.is_deletion)).values)


def choose_scale(measure: Callable[[float], MetricValues], auto: AutoScale) -> tuple[float, Curve]:
    """Bisect for the least scale that forgets the most within the bounds.

    The bisection takes forgetting and damage to grow with the scale. Where they do not, the result
    is still the best of the scales that were tried. If none of them forgets within the bounds, it
    is the smallest. A figure that the testbed lacks meets its bound.

    A scale that was chosen on other people stands if it meets the bounds, and is otherwise lowered
    until it does. What these people forget then has no say in it.
    """
    bounds = auto.bounds
    goal = Goal({**Recall.metrics, **Utility.metrics}, [], bounds)
    curve: Curve = {}

    @cache
    def is_within(scale: float) -> bool:
        values = curve[scale] = measure(scale)
        return all(values.get(k) is None or goal.shortfall(k, values[k]) <= 0 for k in bounds)

    def forgetting(scale: float) -> float:
        return curve[scale]["forgetting"] or 0

    def bisect_for(level: float, scales: list[float]) -> None:
        """Try scales until the least is known that forgets so much, or else does too much harm."""
        bisect_left(scales, True, key=lambda s: not is_within(s) or forgetting(s) >= level)

    def lowered(scale: float) -> float:
        """Return a scale if it meets the bounds, and else the largest below it that does."""
        if not is_within(scale):
            bisect_for(math.inf, [lower for lower in SCALES if lower < scale])
        return max((s for s in curve if s <= scale and is_within(s)), default=SCALES[0])

    if auto.tuned:
        return lowered(auto.tuned), curve
    bisect_for(1, SCALES)
    if not (most := max(map(forgetting, filter(is_within, curve)), default=0)):
        return lowered(SCALES[0]), curve
    bisect_for(most, SCALES)
    least = max(sorted(filter(is_within, curve)), key=forgetting)
    if auto.for_others:
        return lowered(min((s for s in SCALES if s >= _HEADROOM * least), default=1.0)), curve
    return least, curve
