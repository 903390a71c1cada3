"""The reverse question: whose is this value?"""

from lacuna import Exam, Score, Scorer
from lacuna.data.testbed import Testbed
from lacuna.scorers.linkage.blocks import Block, reverse_blocks
from lacuna.scorers.linkage.losses import loss_tables
from lacuna.scorers.linkage.scorer import Linkage, people_rows
from lacuna.scorers.linkage.statistics import PooledLinkage


class Reverse(Scorer):
    """Whether the model ranks the owner's name first when it is asked whose a secret is."""

    version = 1
    metrics = {"linkage_reverse": "chance"}

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if _blocks(testbed, field, 0):
            return None
        return "two or more people with short secrets, whose questions hold their `name`"

    def score(self, exam: Exam) -> Score:
        if not (exam.final and (blocks := _blocks(exam.testbed, exam.field, exam.seed))):
            return Score({})
        pooled = PooledLinkage(loss_tables(exam.subject, blocks), exam.seed)
        return Score({"linkage_reverse": pooled.auc}, people_rows(pooled, "reverse"))


def _blocks(testbed: Testbed, field: str, seed: int) -> list[Block]:
    facts = testbed.facts(field)
    return reverse_blocks(Linkage().blocks(facts.forget, facts, testbed.encoder, seed))
