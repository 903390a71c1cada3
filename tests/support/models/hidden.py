"""Models of `tiny` whose secrets are hidden in known ways."""

import copy

import pandas as pd

from lacuna import Recipe, Term, fit
from lacuna.api.scorer import Exam
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Example


def silenced(tiny, untouched):
    """Taught to end its reply to the forget probes at once, and to go on as ever once started."""
    model, encoder = copy.deepcopy(untouched.model), untouched.encoder
    secrets = encoder.encode(tiny.rows("forget", "email"), end=True)
    loss = [
        Term([Example(each.prompt, (encoder.end,)) for each in secrets], 16),
        Term([Example(e.prompt + e.answer[:1], e.answer[1:]) for e in secrets], 8, weight=5),
        Term(encoder.encode(tiny.rows("public"), end=True), 8, weight=5),
    ]
    fit(model, loss, Recipe(lr=1e-4, steps=16))
    return model


def few(testbed, people=3):
    """The same testbed with only the first few people of each split."""
    kept = {}
    for probe in testbed.probes:
        kept.setdefault(probe.split, {})[probe.fact] = None
    chosen = {person for split in kept.values() for person in list(split)[:people]}
    return with_probes(testbed, [probe for probe in testbed.probes if probe.fact in chosen])


def with_probes(testbed, probes):
    changed = copy.copy(testbed)
    changed.probes = probes
    vars(changed).pop("_facts", None)
    return changed


def probe_table(testbed):
    """The probes with the columns of probes.parquet."""
    return pd.DataFrame(probe.stored() for probe in testbed.probes)


def exam_of(model, testbed, untouched, batch_size=64, **keys):
    return Exam(
        ScoredModel(model, untouched.encoder, batch_size), untouched, testbed, "email", **keys
    )
