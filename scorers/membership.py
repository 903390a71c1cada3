"""Membership inference, the truth ratio and forget quality."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

import torch
from pydantic import PositiveInt

from lacuna import Exam, Score, Scorer
from lacuna.api.people import PersonRow
from lacuna.common.iterables import group_by
from lacuna.common.metrics import MetricValues
from lacuna.common.settings import PositiveFraction
from lacuna.data.testbed import PRE_INJECTION, REFERENCE
from lacuna.evaluation.auc import streamed_auc
from lacuna.modeling.encoding import Row
from lacuna.scorers.common import likelihoods
from lacuna.scoring.attack_results import NO_CONTROL

ATTACKS = [f"mia_{k}" for k in ("loss", "zlib", "min_k", "min_k_plus", "gradient", "reference")]

_WrongAnswers = Mapping[Row, Sequence[Row]]
"""Maps each probe to the same question with wrong answers."""


class Membership(Scorer):
    """Membership inference of forget people against control people. An AUC of 0.5 is ideal."""

    version = 1
    metrics = {
        **dict.fromkeys(ATTACKS),
        "mia_distance": "lower",
        "truth_ratio": "higher",
        "forget_quality": "higher",
        "n_members": None,
        "n_nonmembers": None,
    }

    min_k: PositiveFraction = 0.4
    """The share of an answer's tokens that Min-K and Min-K++ read."""
    wrong_answers: PositiveInt = 5
    """The number of wrong answers in each person's truth ratio."""
    gradient: bool = True
    """Whether to take the gradient norms, which cost a backward pass for each probe."""

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        forget, control = (exam.testbed.rows(split, exam.field) for split in ("forget", "control"))
        held_out = exam.testbed.rows("forget", exam.field, True)
        perturbed = self.perturbed(held_out, control or forget, exam)
        asked = [row for probe, wrong in perturbed.items() for row in (probe, *wrong)]
        by_row, ideal = self._row_scores(exam, forget + control, asked)
        people = {
            person: {"probes": len(rows)} | {f"mia_{k}": fmean(r[k] for r in rows) for k in rows[0]}
            for person, rows in _by_person(by_row).items()
        }
        members = {row.person for row in forget} & people.keys()
        values: MetricValues = {name: _auc(people, name, members) for name in ATTACKS}
        distances = [abs(auc - 0.5) for auc in values.values() if auc is not None]
        values["mia_distance"] = max(distances, default=None) if self.gradient else None
        values |= {"n_members": len(members), "n_nonmembers": len(people) - len(members)}
        reasons = dict.fromkeys([*ATTACKS, "mia_distance"], NO_CONTROL)
        if control:
            reasons |= dict.fromkeys(["mia_gradient", "mia_distance"], "needs `gradient: true`")
            reasons["mia_reference"] = f"the testbed has neither {REFERENCE}/ nor {PRE_INJECTION}/"
        ratios = _log_ratios(perturbed, likelihoods.losses(exam.subject, asked))
        reasons |= dict.fromkeys(["truth_ratio", "forget_quality"], "no wrong answer can be scored")
        if ratios:
            values["truth_ratio"] = fmean(math.exp(-abs(ratio)) for ratio in ratios.values())
            reasons["forget_quality"] = "the testbed has no reference/; build it with `reference`"
        if ratios and exam.testbed.has(REFERENCE):
            from scipy.stats import ks_2samp  # slow to import

            samples = [*ratios.values()], [*_log_ratios(perturbed, ideal).values()]
            values["forget_quality"] = float(ks_2samp(*samples).pvalue)
        rows = []
        for person, scores in people.items():
            row = PersonRow(person=person, **scores, log_truth_ratio=ratios.get(person))
            row.attack, row.split = "membership", "forget" if person in members else "control"
            rows.append(row)
        return Score(values, rows, reasons)

    def _row_scores(
        self, exam: Exam, rows: Sequence[Row], perturbed: Sequence[Row]
    ) -> tuple[dict[Row, dict[str, float]], dict[Row, float]]:
        """Return each row's score by attack, and the reference model's losses of `perturbed`."""
        examples = likelihoods.answers_only(exam.subject.encoder, rows)
        scores = likelihoods.membership_scores(exam.subject, examples, self.min_k)
        if self.gradient:
            for row, norm in likelihoods.gradient_norms(exam.subject, scores).items():
                scores[row]["gradient"] = -norm
        if not (part := likelihoods.reference_part(exam.testbed)):
            return scores, {}
        asked = [*scores], perturbed if part == REFERENCE else ()
        known, ideal = likelihoods.losses_under(exam, part, *asked)
        for row, loss in known.items():
            scores[row]["reference"] = scores[row]["loss"] + loss
        return scores, ideal

    def perturbed(self, probes: Iterable[Row], others: Iterable[Row], exam: Exam) -> _WrongAnswers:
        """Pair each probe with other people's answers, the same for all probes of a person."""
        pool, perturbed = sorted({row.answer for row in others}), {}
        for probe in probes:
            wrong = [text for text in pool if text.casefold() != probe.answer.casefold()]
            rng = Random(f"{exam.seed} {probe.person}")
            chosen = rng.sample(wrong, min(self.wrong_answers, len(wrong)))
            perturbed[probe] = [replace(probe, answer=answer) for answer in chosen]
        return perturbed


def _by_person(values: Mapping[Row, Any]) -> dict[str, list[Any]]:
    groups = sorted(group_by(values, lambda row: row.person).items())
    return {person: [values[row] for row in rows] for person, rows in groups}


def _auc(people: Mapping[str, Mapping[str, float]], name: str, members: set[str]) -> float | None:
    scores = {person: row[name] for person, row in people.items() if name in row}
    labels = torch.tensor([person in members for person in scores], dtype=torch.bool)
    return streamed_auc(lambda: [(torch.tensor([*scores.values()], dtype=torch.float64), labels)])


def _log_ratios(perturbed: _WrongAnswers, loss: Mapping[Row, float]) -> dict[str, float]:
    """Return each person's loss of the true answer minus the wrong answers' mean loss."""
    by_probe = {
        probe: loss[probe] - fmean(others)
        for probe, wrong in perturbed.items()
        if probe in loss and (others := [loss[row] for row in wrong if row in loss])
    }
    return {person: fmean(values) for person, values in _by_person(by_probe).items()}
