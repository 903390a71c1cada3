"""Estimates the time of a trial's training on this machine, from its tokens and a timed product."""

import time

import torch

from lacuna.common.iterables import evenly
from lacuna.distributed import ranks
from orchestrator.planning.planner import Plan

_SHARE_OF_PEAK = 0.4
_SAMPLE = 1024


def training_time(plan: Plan) -> str:
    """Describe the cost of retraining on a corpus, at six operations a weight and token."""
    testbed, spec = plan.testbeds[0], next(iter(plan.specs.values()))
    corpus, params = testbed.kept_corpus, spec.method.params
    sample = evenly(range(len(corpus)), _SAMPLE)
    length = sum(len(corpus.tokens(number)) for number in sample) / len(sample)
    speed = _SHARE_OF_PEAK * _operations_per_second() * testbed.use.ranks
    per_document = 6 * testbed.manifest.n_params * length / speed
    epoch = f"an epoch has {length * len(corpus):,.0f} tokens"
    epoch += f" and takes roughly {_in_words(per_document * len(corpus))} here"
    return f"time: {epoch}; it makes at most {params['epochs']:g}"


def _operations_per_second() -> float:
    size = 1024 if ranks.device() == ranks.CPU else 8192
    matrix, seconds = torch.ones(size, size, dtype=ranks.compute_dtype(), device=ranks.device()), []
    for _ in range(3):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def _in_words(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.1f} seconds"
