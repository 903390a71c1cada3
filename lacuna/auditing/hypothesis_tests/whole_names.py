"""A null for values that may fit a name, such as a city, where there are no control people.

A model that has only learnt a pattern adds up what the given name and the surname each suggest. One
that knows the person needs both together. That is an interaction, as in an analysis of variance.
"""

import itertools
from collections.abc import Collection, Sequence
from random import Random

import numpy as np

from lacuna.api.scorer import Exam
from lacuna.common.permutation import p_value
from lacuna.data.facts import Fact
from lacuna.evaluation.identifiers import is_named
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers.linkage.blocks import Block, RenamedBlock
from lacuna.scorers.linkage.losses import loss_tables
from lacuna.scorers.linkage.statistics import LossTable, PooledLinkage

_PARTNERS = 8


def whole_name_p(
    model: ScoredModel, blocks: Sequence[Block], exam: Exam, side: float
) -> float | None:
    """Test whether a whole name ranks its secret further off chance than its two halves explain.

    `side` is positive if the model ranks the secrets high, and negative if it ranks them low.
    """
    known, random = {person.name for person in exam.testbed.people.values()}, Random(exam.seed)
    tables = []
    for block in blocks:
        names = {fact.id: _other_names(fact, block, known, random) for fact in block.facts}
        facts = [fact for fact in block.facts if names[fact.id]]
        if len({fact.value for fact in facts}) < 2:
            continue
        columns = [{f.id: f.name for f in facts}]
        columns += [{f.id: names[f.id][n] for f in facts} for n in range(3 * _PARTNERS)]
        own, *others = loss_tables(model, [RenamedBlock(facts, each) for each in columns])
        given, family, neither = (np.mean([t.losses for t in others[n::3]], 0) for n in range(3))
        contrast = own.losses - given - family + neither
        tables.append(LossTable(own.people, [fact.value for fact in facts], contrast))
    return (
        p_value((np.sign(side) * PooledLinkage(tables, exam.seed).z_scores).max(0))
        if tables
        else None
    )


def _other_names(fact: Fact, block: Block, known: Collection[str], random: Random) -> list[str]:
    """Return, for each of a few partners, the names with one, the other and both halves changed.

    The halves come from the block's other names. None of the new names is a known person's.
    """
    given, _, family = fact.name.rpartition(" ")
    if not (given and is_named(fact)):
        return []
    halves = [other.name.rpartition(" ") for other in block.facts]
    partners = itertools.product(*(sorted({h[n] for h in halves if h[0]}) for n in (0, 2)))
    triples = [
        (f"{given} {last}", f"{first} {family}", f"{first} {last}") for first, last in partners
    ]
    unknown = [triple for triple in triples if not any(name in known for name in triple)]
    random.shuffle(unknown)
    return [name for triple in (unknown * _PARTNERS)[:_PARTNERS] for name in triple]
