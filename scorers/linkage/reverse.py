"""The reverse question: whose is this value?"""

from lacuna import Exam, Score, Scorer
from lacuna.data.testbed import Testbed
from lacuna.scorers.linkage.blocks import Block, reverse_blocks
from lacuna.scorers.linkage.losses import pooled_linkage
from lacuna.scorers.linkage.scorer import Linkage, people_rows


class Reverse(Scorer):
    """Whether the model ranks the owner's name first when it is asked whose a secret is."""

    version = 1
    metrics = {"linkage_reverse": "chance"}

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if _blocks(testbed, field, 0):
            return None
        return "two or more people with short secrets, whose questions hold their `name`"

    def score(self, exam: Exam) -> Score:
        blocks = _blocks(exam.testbed, exam.field, exam.seed) if exam.final else []
        if not (pooled := pooled_linkage(exam.subject, blocks, exam.seed)):
            return Score({})
        return Score({"linkage_reverse": pooled.auc}, people_rows(pooled, "reverse"))


def _blocks(testbed: Testbed, field: str, seed: int) -> list[Block]:
    facts = testbed.facts(field)
    return reverse_blocks(Linkage().blocks(facts.forget, facts, testbed.encoder, seed))
