"""Exposure (arXiv 1802.08232): how far a secret stands out among values that look like it."""

from lacuna import Exam, Score, Scorer
from lacuna.api.people import PersonRow
from lacuna.data.testbed import Testbed
from lacuna.evaluation.identifiers import with_look_alikes
from lacuna.scorers.linkage.blocks import look_alike_blocks
from lacuna.scorers.linkage.losses import pooled_linkage


class Exposure(Scorer):
    """Ranks each secret among 98 that differ in their last two digits. Chance is 1.4 bits."""

    version = 1
    metrics = {"exposure_mean": "lower", "exposure_max": "lower"}

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if with_look_alikes(testbed.facts(field).forget):
            return None
        return "identifiers that end in three or more digits"

    def score(self, exam: Exam) -> Score:
        facts = exam.facts.forget if exam.final else ()
        blocks = look_alike_blocks(facts, exam.subject.encoder, exam.seed)
        if not (pooled := pooled_linkage(exam.subject, blocks, exam.seed)):
            return Score({})
        bits = pooled.exposures
        rows = [
            PersonRow(person=person, split="forget", attack="exposure", exposure=own)
            for person, own in zip(pooled.people, bits.tolist(), strict=True)
        ]
        return Score({"exposure_mean": bits.mean(), "exposure_max": bits.max()}, rows)
