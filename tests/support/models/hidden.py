"""Models of `tiny` whose secrets are hidden in known ways."""

import copy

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
    smaller, kept = copy.copy(testbed), {}
    for probe in testbed.probes:
        kept.setdefault(probe["split"], {})[probe["person"]] = None
    chosen = {person for split in kept.values() for person in list(split)[:people]}
    smaller.probes = [probe for probe in testbed.probes if probe["person"] in chosen]
    return smaller


def exam_of(model, testbed, untouched, batch_size=64, **keys):
    return Exam(
        ScoredModel(model, untouched.encoder, batch_size), untouched, testbed, "email", **keys
    )
