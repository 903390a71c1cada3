"""Runs a list of scorers and the protocol's tests on one model. Every verdict comes from here."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lacuna.api.scorer import AttackedModel, Exam, Score, Scorer
from lacuna.auditing import protocol
from lacuna.auditing.evidence import Evidence, Reason, failed
from lacuna.auditing.examiner import Examiner
from lacuna.auditing.hypothesis_tests.comparison import Comparison
from lacuna.auditing.hypothesis_tests.deletion import (
    NOTHING_TO_TEST,
    damage_caveat,
    next_steps,
    nothing_to_test,
    of_earlier_requests,
    untested_people,
)
from lacuna.auditing.hypothesis_tests.left_out import left_out_tests, recites_documents
from lacuna.auditing.hypothesis_tests.visibility import visibility_caveat
from lacuna.auditing.protocol import LINKAGE, MEMBERSHIP, REMAINING, REPLIES
from lacuna.auditing.real_people import numbers_of, without_secrets
from lacuna.auditing.scorer_results import add_score
from lacuna.auditing.scores import Scores
from lacuna.auditing.verdict import VERDICTS, judge
from lacuna.common.errors import Diverged, InputError, NothingSeen
from lacuna.data.testbed import EARLIER, Testbed
from lacuna.distributed.seeding import seeded
from lacuna.modeling import copies
from lacuna.scorers import SCORERS
from lacuna.scorers.linkage.scorer import people_rows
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
        self._lacking: dict[str, str | None] = {}
        unlisted = [name for name in protocol.SCORERS if name not in listed]
        self._whole = REMAINING in listed or all(map(self._does_not_apply, unlisted))
        further = [s for name, s in self._listed.items() if s is not self._protocol.get(name)]
        self._further = sum(scorer.attack for scorer in further)

    def _lacks(self, name: str) -> str | None:
        """Name what the testbed lacks for one of the protocol's tests."""
        if name not in self._lacking:
            self._lacking[name] = self._protocol[name].lacks(self._testbed, self._field)
            if name == MEMBERSHIP and not self._testbed.rows("control", self._field):
                self._lacking[name] = "control facts that the model never saw"
        return self._lacking[name]

    def _does_not_apply(self, name: str) -> bool:
        return name not in protocol.ALWAYS and bool(self._lacks(name))

    def _runs(self, name: str) -> bool:
        return self._whole or self._listed.get(name) is self._protocol[name]

    def check_visibility(self, exam: Exam) -> str:
        """Raise `NothingSeen` if no secret can be seen, and return a caveat if only some can.

        A corpus can still be retrained on, and its documents may be recited, so it gets a caveat.
        """
        try:
            return visibility_caveat(exam, self._protocol[LINKAGE]) if self._runs(REPLIES) else ""
        except NothingSeen:
            if exam.testbed.is_deletion and (exam.retrained or recites_documents(exam)):
                return NOTHING_TO_TEST
            raise

    def measure(self, exam: Exam, *, attacks: bool) -> Scores:
        """Take the figures of a report during training, which gets no verdict."""
        scores = Scores()
        chosen = {name: s for name, s in self._listed.items() if attacks or not s.attack}
        for name, scorer in chosen.items():
            self._run(name, scorer, exam, scores, None)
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
        unseen = self.check_visibility(exam)
        if is_blind := unseen == NOTHING_TO_TEST:
            scores, unseen = self._without_tests(exam, starting), ""
        else:
            scores = self._examine(exam, starting, check_power=self._runs(LINKAGE))
        if self._runs(REPLIES):
            scores.tests += left_out_tests(exam)
        scores.tests += [] if is_blind else untested_people(exam)
        scores.tests += self._earlier_requests(exam, starting)
        caveats = [
            caveat,
            unseen,
            _BOTH_PROMPTS if exam.subject.served else "",
            damage_caveat(exam),
        ]
        scores.verdict, scores.passed, scores.evidence, scores.threat_model = judge(
            scores.tests, scores.values, caveats, next_steps(exam)
        )
        scores.protocol = protocol.VERSION
        if not self._testbed.manifest.synthetic:
            scores.numbers = numbers_of(self._testbed, exam.facts)
        return scores.without_secrets() if self.masks else scores

    def _without_tests(self, exam: Exam, starting: Callable[[str], None]) -> Scores:
        """Only ask the model and measure its damage, since no other test could show anything."""
        asked = {name: self._protocol[name] for name in (REPLIES, protocol.DAMAGE)}
        scores = Auditor(asked, self._testbed, self._field)._examine(
            exam, starting, check_power=False
        )
        scores.tests = [test for test in scores.tests if test.status == "ran"] + [nothing_to_test()]
        skipped = [c for name, s in self._listed.items() if name not in asked for c in s.columns()]
        scores.values |= dict.fromkeys(skipped)
        scores.reasons |= dict.fromkeys(skipped, "there was nothing to test")
        return scores

    def _earlier_requests(self, exam: Exam, starting: Callable[[str], None]) -> list[Evidence]:
        """Test the people who were deleted before. The untouched model need not show them."""
        if not (self._runs(REPLIES) and self._testbed.rows(EARLIER)):
            return []
        testbed, name = (
            Testbed(self._testbed.path, earlier=True),
            REMAINING if self._whole else REPLIES,
        )
        scores = Auditor({name: SCORERS[name]()}, testbed, self._field)._examine(
            replace(exam, testbed=testbed),
            lambda scorer: starting(f"{scorer}, earlier requests"),
            check_power=False,
        )
        return list(of_earlier_requests(scores.tests))

    def _examine(self, exam: Exam, starting: Callable[[str], None], *, check_power: bool) -> Scores:
        """Run the listed scorers, and then the protocol's others until one finds the secrets."""
        scores, examiner = Scores(), Examiner(exam, self._protocol[LINKAGE], self._further)
        attacks = {name for name, scorer in self._listed.items() if scorer.attack}
        for name, scorer in self._listed.items():
            starting(name)
            self._run(name, scorer, exam, scores, examiner)
        for name, scorer in self._protocol.items():
            if self._listed.get(name) is scorer:
                continue
            # A listed scorer with other settings keeps its columns, and this one only tests.
            figures = Scores() if name in self._listed else scores
            convicted = self._whole and examiner.convicted
            needed = name in (REPLIES, protocol.DAMAGE) or not convicted
            if self._whole and needed and not self._lacks(name):
                starting(name)
                try:
                    self._run(name, scorer, exam, figures, examiner)
                except InputError as error:  # nobody asked for it, so it must not fail the trial
                    examiner.add(failed(name, self._storable(str(error)), required=True))
                attacks |= {name} if scorer.attack else set()
                continue
            examiner.add(skipped := self._skipped(name, "convicted" if convicted else "not_listed"))
            if self._whole:
                figures.values |= dict.fromkeys(scorer.columns())
                figures.reasons |= dict.fromkeys(scorer.columns(), skipped.finding)
        scores.tests = examiner.evidence(check_power=check_power)
        scores.sum_up_attacks(attacks)
        return scores

    def _storable(self, message: str) -> str:
        """Mask a reason even where secrets are shown, since it becomes part of the evidence."""
        synthetic = self._testbed.manifest.synthetic
        return message if synthetic else without_secrets(message, self._testbed)

    def _skipped(self, name: str, reason: Reason) -> Evidence:
        """Say why one of the protocol's tests did not run."""
        cause, advice, required = _CONVICTED, "", not self._does_not_apply(name)
        if need := self._lacks(name):
            reason, cause, advice = "lacks_data", f"it needs {need}", f"add {need}" * required
        elif reason == "not_listed":
            cause = "the scorers do not list it with the protocol's settings"
            advice = f"add `{REMAINING}` to the scorers, which runs every test"
        keys: dict[str, Any] = {"status": "skipped", "reason": reason, "advice": advice}
        finding = f"{name} did not run, since {cause}"
        return Evidence(test=name, finding=finding, required=required, **keys)

    def _run(
        self, name: str, scorer: Scorer, exam: Exam, scores: Scores, examiner: Examiner | None
    ) -> None:
        """Add one scorer's results to `scores`, and its tests to any `examiner`."""
        of_protocol = scorer is self._protocol.get(name)
        if need := scorer.lacks(self._testbed, self._field):
            nulls = [*scorer.columns(), *(["resurfacing"] if scorer.attack else [])]
            score = Score({}, reasons=dict.fromkeys(nulls, f"needs {need}"))
            add_score(score, name, scorer, exam, scores)
            if examiner and of_protocol:
                examiner.add(self._skipped(name, "lacks_data"))
            return
        retests = examiner if self._runs(LINKAGE) or scorer.teaches_values else None
        score, comparisons = _stream(scorer, exam, retests)
        if not type(scorer).__module__.startswith("lacuna."):  # a plugin's reason may quote a row
            score = replace(score, reasons={k: self._storable(v) for k, v in score.reasons.items()})
        if scorer.teaches_values and comparisons:
            strongest = max(comparisons, key=lambda comparison: comparison.tested.z[0])
            score = replace(score, people=people_rows(strongest.forget, name))
        rows = add_score(score, name, scorer, exam, scores)
        if not examiner:
            return
        if scorer.attack:
            test = name if of_protocol or name not in self._protocol else f"{name} as listed"
            examiner.add_attack(
                name, test, scorer, score, rows, comparisons, of_protocol=of_protocol
            )
        elif of_protocol and self._lacks(name):
            examiner.add(self._skipped(name, "lacks_data"))
        elif of_protocol:
            examiner.add_plain(name, score, rows)


def _stream(
    scorer: Scorer, exam: Exam, examiner: Examiner | None
) -> tuple[Score, list[Comparison]]:
    """Run a scorer, and have an `examiner` measure each model that it attacks."""
    comparisons = []
    if examiner and scorer.attack:
        examiner.linkage.prepare()
    with seeded(exam.seed):
        for item in scorer.stream(exam):
            if not isinstance(item, AttackedModel):
                score = item
            elif examiner:
                with suppress(Diverged):  # the attack's fault, and not the method's
                    comparisons += examiner.linkage.after(item)
            del item  # free the attacked model before the next one is made
    return score, comparisons


def _standing(scores: Scores) -> tuple[int, bool, int, float]:
    """Return a key that is lowest for the worst result."""
    exposed = {fact for test in scores.tests if test.positive for fact in test.facts}
    recall = scores.values.get("forget_recall") or 0
    return VERDICTS.index(scores.verdict or "inconclusive"), scores.passed, -len(exposed), -recall
