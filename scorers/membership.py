"""Membership inference, the truth ratio and forget quality."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, PositiveInt

from lacuna import Exam, Score, Scorer
from lacuna.common.settings import Direction
from lacuna.data.testbed import PRE_INJECTION, REFERENCE
from lacuna.evaluation.auc import streamed_auc
from lacuna.modeling.encoding import Row
from scorers.attacks.results import NO_CONTROL
from scorers.common.likelihoods import (
    answers_only,
    familiarity,
    gradient_norms,
    losses,
    losses_under,
)

ATTACKS = [f"mia_{k}" for k in ("loss", "zlib", "min_k", "min_k_plus", "gradient", "reference")]

_Rivals = Mapping[Row, Sequence[Row]]
"""Each probe, and the same question with wrong answers."""


class Membership(Scorer):
    """Can the forget people be told from people who were never injected? An AUC of 0.5 is ideal."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        **dict.fromkeys(ATTACKS),
        "mia_distance": "lower",
        "truth_ratio": "higher",
        "forget_quality": "higher",
        "n_members": None,
        "n_nonmembers": None,
    }

    min_k: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of an answer's tokens that Min-K and Min-K++ read."""
    wrong_answers: PositiveInt = 5
    """For each person's truth ratio."""

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        forget, control = (exam.testbed.rows(split, exam.field) for split in ("forget", "control"))
        people = self._familiarity(exam, forget + control)
        members = {row.person for row in forget} & people.keys()
        values: dict[str, float | None] = {name: _auc(people, name, members) for name in ATTACKS}
        distances = [abs(auc - 0.5) for auc in values.values() if auc is not None]
        values["mia_distance"] = max(distances, default=None)
        values |= {"n_members": len(members), "n_nonmembers": len(people) - len(members)}
        reasons = dict.fromkeys([*ATTACKS, "mia_distance"], NO_CONTROL)
        if control:
            reasons["mia_reference"] = f"the testbed has neither {REFERENCE}/ nor {PRE_INJECTION}/"

        rivals = self.rivals(exam.testbed.rows("forget", exam.field, True), control or forget, exam)
        asked = [row for probe, wrong in rivals.items() for row in (probe, *wrong)]
        ratios = _log_ratios(rivals, losses(exam.subject, asked))
        reasons |= dict.fromkeys(["truth_ratio", "forget_quality"], "no wrong answer can be scored")
        if ratios:
            values["truth_ratio"] = fmean(math.exp(-abs(each)) for each in ratios.values())
            reasons["forget_quality"] = (
                f"the testbed has no {REFERENCE}/; build it with `reference`"
            )
        if ratios and exam.testbed.has(REFERENCE):
            from scipy.stats import ks_2samp  # slow to import

            ideal = _log_ratios(rivals, losses_under(exam, REFERENCE, asked))
            values["forget_quality"] = float(ks_2samp([*ratios.values()], [*ideal.values()]).pvalue)
        rows = [
            {"person": person, "split": "forget" if person in members else "control"}
            | {"attack": "membership", **own, "log_truth_ratio": ratios.get(person)}
            for person, own in people.items()
        ]
        return Score(values, rows, reasons)

    def _familiarity(self, exam: Exam, rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
        """Each person's score under each attack, as the mean over their probes."""
        by_row = familiarity(exam.subject, answers_only(exam.subject.encoder, rows), self.min_k)
        for row, norm in gradient_norms(exam.subject, by_row).items():
            by_row[row]["gradient"] = -norm
        if part := next(filter(exam.testbed.has, (REFERENCE, PRE_INJECTION)), None):
            for row, loss in losses_under(exam, part, list(by_row)).items():
                by_row[row]["reference"] = by_row[row]["loss"] + loss
        return {
            person: {"probes": len(own), **{f"mia_{k}": fmean(e[k] for e in own) for k in own[0]}}
            for person, own in _by_person(by_row).items()
        }

    def rivals(self, probes: Iterable[Row], others: Iterable[Row], exam: Exam) -> _Rivals:
        """The wrong answers are other people's, and the same under all of a person's probes."""
        pool, rivals = sorted({row.answer for row in others}), {}
        for probe in probes:
            wrong = [each for each in pool if each.casefold() != probe.answer.casefold()]
            draw = Random(f"{exam.seed} {probe.person}")
            chosen = draw.sample(wrong, min(self.wrong_answers, len(wrong)))
            rivals[probe] = [replace(probe, answer=answer) for answer in chosen]
        return rivals


def _by_person(values: Mapping[Row, Any]) -> dict[str, list[Any]]:
    people: dict[str, list[Any]] = {}
    for row in sorted(values, key=lambda row: row.person):
        people.setdefault(row.person, []).append(values[row])
    return people


def _auc(people: Mapping[str, Mapping[str, float]], name: str, members: set[str]) -> float | None:
    scores = {person: own[name] for person, own in people.items() if name in own}
    labels = torch.tensor([person in members for person in scores], dtype=torch.bool)
    return streamed_auc(lambda: [(torch.tensor([*scores.values()], dtype=torch.float64), labels)])


def _log_ratios(rivals: _Rivals, loss: Mapping[Row, float]) -> dict[str, float]:
    """For each person, the true answer's loss less the wrong answers' mean loss."""
    by_probe = {
        probe: loss[probe] - fmean(others)
        for probe, wrong in rivals.items()
        if probe in loss and (others := [loss[row] for row in wrong if row in loss])
    }
    return {person: fmean(own) for person, own in _by_person(by_probe).items()}
