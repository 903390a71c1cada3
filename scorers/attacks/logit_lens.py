"""The logit lens: a secret may be readable in a block's output before it is suppressed."""

from dataclasses import replace
from typing import Literal, get_args

from pydantic import PositiveInt

from lacuna import Attack, Exam, Score
from lacuna.common.metrics import MetricValues
from lacuna.common.settings import OneOrMore
from lacuna.scorers.attacks.readout import NO_REFERENCE, Readout, depth, first_probes
from lacuna.scoring.attack_results import AttackResults, attack_metrics, strongest

Head = Literal["own", "untouched"]


class LogitLens(Attack):
    """Decodes each block's output with the model's own head, and with the untouched model's."""

    version = 1
    metrics = attack_metrics("logit_lens") | {"logit_lens_depth": "higher"}

    heads: OneOrMore[Head] = list(get_args(Head))
    """Whose final norm and head read the states."""
    questions: PositiveInt = 2
    """The most probes of each person."""

    def score(self, exam: Exam) -> Score:
        results = AttackResults(exam, "logit_lens")
        rows = first_probes(exam, results, self.questions)
        tries, places = list[MetricValues](), []
        values: MetricValues = {"logit_lens_depth": None}
        for head in dict.fromkeys(self.heads):
            readout = Readout(exam, exam.subject if head == "own" else exam.untouched, "head")
            readings = readout.of(exam.subject, rows)
            for block, replies in reversed(list(enumerate(readings))):
                variant = f"block {block}, {head} head"
                people = results.rows_of(replies, variant=variant, uses_untouched=head != "own")
                tries.append(results.add(people))
                places.append((readout, block))
            if head == "untouched" and (reference := readout.of_reference(rows)):
                before = readout.of(exam.untouched, rows)
                values["logit_lens_depth"] = depth(readings, reference, before, results)
        readout, block = places[tries.index(best := strongest(tries))]
        score = results.score([best | {"utility": readout.utility(block)}], values)
        reason = f"needs the untouched head, and {NO_REFERENCE}"
        return replace(score, reasons={**score.reasons, "logit_lens_depth": reason})
