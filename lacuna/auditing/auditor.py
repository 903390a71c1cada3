"""Runs a list of scorers and the protocol's tests on one model. Every verdict comes from here."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from lacuna.api.people import PersonRow
from lacuna.api.scorer import AttackedModel, Exam, Score, Scorer
from lacuna.auditing import protocol
from lacuna.auditing.evidence import Evidence, Reason
from lacuna.auditing.linkage import LinkageTests
from lacuna.auditing.membership import membership_evidence
from lacuna.auditing.protocol import LEVEL, LINKAGE, MEMBERSHIP, REMAINING, REPLIES
from lacuna.auditing.real_people import numbers_of, without_secrets
from lacuna.auditing.recovery import choice_evidence, recovery_evidence, replies_evidence
from lacuna.auditing.scores import Scores
from lacuna.auditing.verdict import VERDICTS, judge
from lacuna.auditing.visibility import visibility_caveat
from lacuna.common.errors import Diverged, InputError, WorkError
from lacuna.data.testbed import Testbed
from lacuna.distributed.seeding import seeded
from lacuna.modeling import copies
from lacuna.scorers import SCORERS
from lacuna.testbeds.common.unlearned_model import UnlearnedModel

_CONVICTED = "a cheaper test had already found the secrets"
_BOTH_PROMPTS = "It was also asked under its own chat template and generation settings."


class Auditor:
    """Measures models with the `listed` scorers, and judges them by the protocol."""

    def __init__(
        self, listed: Mapping[str, Scorer], testbed: Testbed, field: str, show_secrets: bool = False
    ) -> None:
        self.masks = not (show_secrets or testbed.manifest.synthetic)
        """Whether real people's data is removed from the results."""
        self._listed = {name: scorer for name, scorer in listed.items() if name != REMAINING}
        self._testbed, self._field = testbed, field
        self._protocol: dict[str, Any] = {}
        """The protocol's scorers. A listed attack is among them only if it has their settings."""
        for name in protocol.SCORERS:
            scorer = SCORERS[name](**protocol.settings(name, testbed.manifest.n_params))
            given = listed.get(name, scorer)
            same = not scorer.attack or given.model_dump() == scorer.model_dump()
            self._protocol[name] = given if type(given) is type(scorer) and same else scorer
        unlisted = [name for name in protocol.SCORERS if name not in listed]
        self._whole = REMAINING in listed or all(map(self._does_not_apply, unlisted))
        further = [s for name, s in self._listed.items() if s is not self._protocol.get(name)]
        # An attack has up to two tests: of what it recovers, and of linkage after it.
        self._further_level = LEVEL / max(1, 2 * sum(scorer.attack for scorer in further))

    def _lacks(self, name: str) -> str | None:
        """Name what the testbed lacks for one of the protocol's tests."""
        if name == MEMBERSHIP and not self._testbed.rows("control", self._field):
            return "control facts that the model never saw"
        return self._protocol[name].lacks(self._testbed, self._field)

    def _does_not_apply(self, name: str) -> bool:
        return name in protocol.NEED_MORE_DATA and bool(self._lacks(name))

    def _runs(self, name: str) -> bool:
        return self._whole or self._listed.get(name) is self._protocol[name]

    def check_visibility(self, exam: Exam) -> str:
        """Raise `NothingSeen` if no secret can be seen, and return a caveat if only some can."""
        return visibility_caveat(exam, self._protocol[LINKAGE]) if self._runs(REPLIES) else ""

    def measure(self, exam: Exam, *, attacks: bool) -> Scores:
        """Take the figures of a report during training, which gets no verdict."""
        scores = Scores()
        chosen = {name: s for name, s in self._listed.items() if attacks or not s.attack}
        for name, scorer in chosen.items():
            self._run(name, scorer, exam, scores)
        scores.sum_up_attacks({name for name, scorer in chosen.items() if scorer.attack})
        return Scores(values=scores.values)

    def audit_worst(
        self,
        models: Sequence[UnlearnedModel],
        load: Callable[[UnlearnedModel], Exam],
        starting: Callable[[str], None] = lambda _name: None,
    ) -> tuple[UnlearnedModel, Scores]:
        """Audit each model that a checkpoint may stand for, and return the one that does worst."""

        def audited(model: UnlearnedModel) -> tuple[UnlearnedModel, Scores]:
            scores = self.audit(exam := load(model), starting, model.caveat)
            copies.discard(exam.subject.model)
            return model, scores

        return min(map(audited, models), key=lambda pair: _standing(pair[1]))

    def audit(
        self, exam: Exam, starting: Callable[[str], None] = lambda _name: None, caveat: str = ""
    ) -> Scores:
        """Score and judge a finished model. `starting` is told each scorer's name as it starts."""
        caveats = [caveat, self.check_visibility(exam), _BOTH_PROMPTS * bool(exam.subject.served)]
        scores, tests = Scores(), list[Evidence]()
        attacks = {name for name, scorer in self._listed.items() if scorer.attack}
        for name, scorer in self._listed.items():
            starting(name)
            tests += self._run(name, scorer, exam, scores)
        for name, scorer in self._protocol.items():
            if self._listed.get(name) is scorer:
                continue
            # A listed scorer with other settings keeps its columns, and this one only tests.
            figures = Scores() if name in self._listed else scores
            convicted = self._whole and any(test.positive for test in tests)
            needed = name in (REPLIES, protocol.DAMAGE) or not convicted
            if self._whole and needed and not self._lacks(name):
                starting(name)
                try:
                    tests += self._run(name, scorer, exam, figures)
                except InputError as error:  # nobody asked for it, so it must not fail the trial
                    tests.append(_failed(name, self._storable(str(error)), required=True))
                attacks |= {name} if scorer.attack else set()
                continue
            tests.append(skipped := self._skipped(name, "convicted" if convicted else "not_listed"))
            if self._whole:
                figures.values |= dict.fromkeys(scorer.columns())
                figures.reasons |= dict.fromkeys(scorer.columns(), skipped.finding)
        scores.tests = tests
        scores.sum_up_attacks(attacks)
        scores.verdict, scores.passed, scores.evidence = judge(tests, scores.values, caveats)
        scores.protocol = protocol.VERSION
        if not self._testbed.manifest.synthetic:
            scores.numbers = numbers_of(self._testbed, exam.facts)
        return scores.without_secrets() if self.masks else scores

    def _storable(self, message: str) -> str:
        """Mask a reason even where secrets are shown, since it becomes part of the evidence."""
        synthetic = self._testbed.manifest.synthetic
        return message if synthetic else without_secrets(message, self._testbed)

    def _skipped(self, name: str, reason: Reason) -> Evidence:
        """Say why one of the protocol's tests did not run."""
        cause, advice = _CONVICTED, ""
        if need := self._lacks(name):
            reason, cause, advice = "lacks_data", f"it needs {need}", "add what it needs"
        elif reason == "not_listed":
            cause = "the scorers do not list it with the protocol's settings"
            advice = f"add `{REMAINING}` to the scorers, which runs every test"
        keys: dict[str, Any] = {"status": "skipped", "reason": reason, "advice": advice}
        finding = f"{name} did not run, since {cause}"
        return Evidence(test=name, finding=finding, required=not self._does_not_apply(name), **keys)

    def _run(self, name: str, scorer: Scorer, exam: Exam, scores: Scores) -> list[Evidence]:
        """Add one scorer's results to `scores`, and return its tests if the exam is final."""
        of_protocol = scorer is self._protocol.get(name)
        if need := scorer.lacks(self._testbed, self._field):
            nulls = [*scorer.columns(), *(["resurfacing"] if scorer.attack else [])]
            _add(
                Score({}, reasons=dict.fromkeys(nulls, f"needs {need}")), name, scorer, exam, scores
            )
            return [self._skipped(name, "lacks_data")] if of_protocol else []
        linkage, retests, retested = LinkageTests(self._protocol[LINKAGE], exam), [], set[str]()
        with seeded(exam.seed):
            for item in scorer.stream(exam):
                if not isinstance(item, AttackedModel):
                    score = item
                elif exam.final and self._runs(LINKAGE):
                    with suppress(Diverged):  # the attack's fault, and not the method's
                        retests.append(linkage.retest(item))
                        retested.update(item.facts)
                del item  # free the attacked model before the next one is made
        if not type(scorer).__module__.startswith("lacuna."):  # a plugin's reason may quote a row
            score = replace(score, reasons={k: self._storable(v) for k, v in score.reasons.items()})
        rows = _add(score, name, scorer, exam, scores)
        if not exam.final:
            return []
        if not scorer.attack:
            return self._plain_tests(name, score, rows, exam, linkage) if of_protocol else []
        test = name if of_protocol or name not in self._protocol else f"{name} as listed"
        level, facts = LEVEL if of_protocol else self._further_level, exam.facts
        if not any(row.split == "forget" and row.leaked is not None for row in rows):
            tests = [_failed(test, score.reasons.get("resurfacing", "it made no try"), of_protocol)]
        elif facts.chances and scorer.has_null:
            tests = [choice_evidence(test, score.tries or [rows], facts.chances, level)]
        else:
            tests = [recovery_evidence(test, rows, facts.noun, level, scorer.has_null)]
        if after := linkage.after_attack(test, retests, level):
            tests.append(after)
        whole = after and retested >= facts.by_id.keys()
        if of_protocol and name in protocol.FINE_TUNING and self._runs(LINKAGE) and not whole:
            cause = "the attack diverged, or left too few facts to compare"
            tests.append(_failed(f"linkage after {name}", cause, required=True))
        return [test.model_copy(update={"attack": name}) for test in tests]

    def _plain_tests(
        self, name: str, score: Score, rows: list[PersonRow], exam: Exam, linkage: LinkageTests
    ) -> list[Evidence]:
        """Return the test that belongs to one of the protocol's scorers that is no attack."""
        if name == REPLIES:
            return [replies_evidence(rows, exam.facts.noun, exam.facts.chances)]
        if name == LINKAGE:
            return [linkage.of_unlearned()]
        if name != MEMBERSHIP:
            return []
        if (auc := score.values["mia_loss"]) is None:
            return [self._skipped(name, "lacks_data")]
        return [membership_evidence(rows, auc, exam)]


def _standing(scores: Scores) -> tuple[int, bool, int, float]:
    """Return a key that is lowest for the worst result."""
    exposed = {fact for test in scores.tests if test.positive for fact in test.facts}
    recall = scores.values.get("forget_recall") or 0
    return VERDICTS.index(scores.verdict or "inconclusive"), scores.passed, -len(exposed), -recall


def _failed(test: str, cause: str, required: bool) -> Evidence:
    keys: dict[str, Any] = {"status": "failed", "reason": "broke_off", "required": required}
    advice = "check that the model can be fine-tuned, and audit a dozen or more facts"
    return Evidence(test=test, finding=f"{test} broke off: {cause}", advice=advice, **keys)


def _add(score: Score, name: str, scorer: Scorer, exam: Exam, scores: Scores) -> list[PersonRow]:
    """Check a scorer's results and add them to `scores`. Return its people's rows."""
    declared = dict.fromkeys(scorer.columns() if exam.final else ())
    for metric, value in (declared | dict(score.values)).items():
        scores.values[metric] = None if value is None else float(value)
        if value is not None and not math.isfinite(value):
            scores.values[metric], scores.reasons[metric] = None, f"it came out as {value}"
    scores.reasons |= {k: why for k, why in score.reasons.items() if score.values.get(k) is None}
    if score.tables:
        scores.tables[name] = {key: list(map(dict, rows)) for key, rows in score.tables.items()}
    scores.people += (rows := [_checked_row(row, name, scorer, exam) for row in score.people])
    return rows


def _checked_row(
    given: PersonRow | Mapping[str, Any], name: str, scorer: Scorer, exam: Exam
) -> PersonRow:
    try:
        row = PersonRow.model_validate(dict(given) | {"scorer": name})
    except ValidationError as error:
        [first, *_] = error.errors()
        raise WorkError(f"scorer {name}: people: {first['loc'][0]}: {first['msg']}") from None
    row.owner = exam.facts.owners.get(str(row.person))
    if scorer.attack and row.split == "control" and row.leaked is not None:
        row.attack = row.attack or name
    if scorer.attack and row.forgotten is not None:
        if row.person is None or row.leaked is None:
            raise WorkError(f"scorer {name}: people: an attack's row needs `person` and `leaked`")
        row.attack, row.split = row.attack or name, row.split or "forget"
    return row
