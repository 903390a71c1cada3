"""Carries out the plan of an audit on one model. Every verdict comes from here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from lacuna.api.scorer import AttackedModel, Exam, Score
from lacuna.auditing import protocol
from lacuna.auditing.collector import EvidenceCollector
from lacuna.auditing.evidence import Evidence, failed
from lacuna.auditing.hypothesis_tests import deletion, power
from lacuna.auditing.hypothesis_tests.left_out import left_out_tests, recites_documents
from lacuna.auditing.hypothesis_tests.linkage import LinkageTests
from lacuna.auditing.hypothesis_tests.visibility import Visibility, visibility
from lacuna.auditing.masking import with_plain_keys
from lacuna.auditing.plan import Scorers, Step, plan_audit, standard_protocol
from lacuna.auditing.protocol import BASICS, LINKAGE, RECALL, REMAINING
from lacuna.auditing.real_people import numbers_of, without_secrets
from lacuna.auditing.scorer_results import add_score
from lacuna.auditing.scores import Scores
from lacuna.auditing.verdict import VERDICTS, judge
from lacuna.common.errors import InputError, NothingSeen
from lacuna.data.testbed import EARLIER, Testbed
from lacuna.distributed.seeding import seeded
from lacuna.modeling import copies
from lacuna.scorers import SCORERS
from lacuna.scorers.linkage.scorer import Linkage
from lacuna.testbeds.common.unlearned_model import UnlearnedModel

Starting = Callable[[str], None]
"""Is told each scorer's name as it starts."""


class Auditor:
    """Measures models with the `listed` scorers, and judges them by the protocol.

    `needed` replaces the protocol's scorers and their settings.
    """

    def __init__(
        self,
        listed: Scorers,
        testbed: Testbed,
        field: str,
        show_secrets: bool = False,
        needed: Scorers | None = None,
    ) -> None:
        self.masks = not (show_secrets or testbed.manifest.synthetic)
        """Whether real people's data is removed from the results."""
        self._needed = needed or standard_protocol(testbed.manifest.n_params)
        self._plan = plan_audit(listed, self._needed, testbed, field)
        self._tests = {step.name: step for step in self._plan if step.of_protocol}
        self._linkage = cast(Linkage, self._tests[LINKAGE].scorer)

    def _includes(self, name: str) -> bool:
        """Return whether one of the protocol's tests is asked for, by its name or by `audit`."""
        return self._tests[name].runs != "not asked"

    def check_visibility(self, exam: Exam) -> Visibility | None:
        """Find the secrets that the untouched model shows, unless no verdict is asked for.

        If it shows none, raise `NothingSeen`. A deletion request may still go on, since its corpus
        can be retrained on, and its documents may be recited.
        """
        if not self._includes(RECALL):
            return None
        try:
            return visibility(exam, self._linkage)
        except NothingSeen:
            if exam.testbed.is_deletion and (exam.retrained or recites_documents(exam)):
                return Visibility(frozenset(), "")
            raise

    def measure(self, exam: Exam, *, attacks: bool) -> Scores:
        """Take the figures of a report during training, which gets no verdict."""
        scores = Scores()
        steps = [s for s in self._plan if s.listed and (attacks or not s.scorer.attack)]
        for step in steps:
            score = _run(step, exam) if step.runs == "always" else _null_score(step)
            add_score(score, step.name, step.scorer, exam, scores)
        scores.sum_up_attacks({step.name for step in steps if step.scorer.attack})
        return Scores(values=scores.values)

    def audit_worst(
        self,
        models: Sequence[UnlearnedModel],
        load: Callable[[UnlearnedModel], Exam],
        starting: Starting = lambda _name: None,
    ) -> tuple[UnlearnedModel, Scores]:
        """Audit each model that a checkpoint may stand for, and return the one that does worst."""

        def audited(model: UnlearnedModel) -> tuple[UnlearnedModel, Scores]:
            scores = self.audit(exam := load(model), starting, model.caveat)
            copies.discard(exam.subject.model)
            return model, scores

        return min(map(audited, models), key=lambda pair: _standing(pair[1]))

    def audit(
        self, exam: Exam, starting: Starting = lambda _name: None, caveat: str = ""
    ) -> Scores:
        """Score and judge a finished model."""
        visible = self.check_visibility(exam)
        if visible and not visible.facts:
            scores = self._replies_and_damage(exam, starting)
        else:
            linkage = LinkageTests(self._linkage, exam, visible and visible.facts)
            scores = self._follow(self._plan, exam, linkage, starting)
            if self._includes(LINKAGE) and not any(test.positive for test in scores.tests):
                scores.tests += power.lack_of_power(scores.tests, exam, linkage)
            scores.tests += deletion.untested_people(exam)
        if visible:
            scores.tests += left_out_tests(exam) + self._earlier_requests(exam, starting)
        scores.tests += power.unmeasured_damage(exam, scores.values)
        caveats = [caveat, visible.caveat if visible else ""]
        if exam.subject.served:
            caveats.append("It was also asked under its own chat template and generation settings.")
        caveats += [deletion.damage_caveat(exam), power.utility_caveat(exam, scores.values)]
        scores.verdict, scores.passed, scores.evidence, scores.threat_model = judge(
            scores.tests, scores.values, caveats, deletion.next_steps(exam)
        )
        scores.protocol = protocol.VERSION
        if not exam.testbed.manifest.synthetic:
            scores.numbers = numbers_of(exam.testbed, exam.facts)
        return scores.without_secrets() if self.masks else scores

    def _follow(
        self, plan: Sequence[Step], exam: Exam, linkage: LinkageTests, starting: Starting
    ) -> Scores:
        """Take each step of a plan, and collect its figures and its tests."""
        scores, attacks = Scores(), set()
        tests = EvidenceCollector(plan, exam, linkage, after_attacks=self._includes(LINKAGE))
        for step in plan:
            figures = scores if step.has_columns else Scores()
            is_skipped = step.is_skipped(tests.detected)
            if step.scorer.attack and (step.listed or not is_skipped):
                attacks.add(step.name)
            if is_skipped:
                why = tests.skip(step)
                add_score(_null_score(step, why), step.name, step.scorer, exam, figures)
                continue
            starting(step.name)
            try:
                score = _run(step, exam, tests)
            except InputError as error:
                if step.listed:
                    raise
                # Nobody asked for this scorer by name, so it must not fail the trial.
                tests.add(failed(step.name, _storable(str(error), exam), required=True))
                continue
            tests.add_step(step, score, add_score(score, step.name, step.scorer, exam, figures))
        scores.tests = tests.evidence()
        scores.sum_up_attacks(attacks)
        return scores

    def _replies_and_damage(self, exam: Exam, starting: Starting) -> Scores:
        """Only ask the model and measure its damage, since no other test could show anything."""
        plan = [replace(self._tests[name], runs="always", has_columns=True) for name in BASICS]
        scores = self._follow(plan, exam, LinkageTests(self._linkage, exam), starting)
        scores.tests.append(deletion.nothing_to_test())
        for step in self._plan:
            if step.listed and step.name not in BASICS:
                scores.values |= dict.fromkeys(step.scorer.columns())
                scores.reasons |= dict.fromkeys(step.scorer.columns(), "there was nothing to test")
        return scores

    def _earlier_requests(self, exam: Exam, starting: Starting) -> list[Evidence]:
        """Test the people who were deleted before. The untouched model need not show them."""
        if not exam.testbed.rows(EARLIER):
            return []
        exam = replace(exam, testbed=Testbed(exam.testbed.path, earlier=True))
        name = REMAINING if all(map(self._includes, self._tests)) else RECALL
        plan = plan_audit({name: SCORERS[name]()}, self._needed, exam.testbed, exam.field)
        linkage = LinkageTests(cast(Linkage, self._needed[LINKAGE]), exam)
        scores = self._follow(plan, exam, linkage, lambda s: starting(f"{s}, earlier requests"))
        return list(deletion.of_earlier_requests(scores.tests))


def _run(step: Step, exam: Exam, tests: EvidenceCollector | None = None) -> Score:
    """Run a scorer, and let `tests` measure each model that it attacks."""
    if tests:
        tests.prepare(step)
    with seeded(exam.seed):
        for item in step.scorer.stream(exam):
            if not isinstance(item, AttackedModel):
                score = item
            elif tests:
                tests.measure(step, item)
            del item  # This frees the attacked model before the next one is made.
    if not type(step.scorer).__module__.startswith("lacuna."):  # A plugin may quote a secret.
        score = replace(score, reasons={k: _storable(v, exam) for k, v in score.reasons.items()})
        if not exam.testbed.manifest.synthetic:
            values, declared = dict(score.values), step.scorer.columns()
            own = {name: values.pop(name) for name in declared if name in values}
            score = replace(score, values=own | with_plain_keys(values))
    return tests.with_linkage_rows(step, score) if tests else score


def _null_score(step: Step, why: str = "") -> Score:
    """Return the score of a step that does not run."""
    columns = [*step.scorer.columns()]
    if step.listed:
        why = f"needs {step.lacks}"
        columns += ["resurfacing"] if step.scorer.attack else []
    return Score({}, reasons=dict.fromkeys(columns, why))


def _storable(message: str, exam: Exam) -> str:
    """Mask a reason even where secrets are shown, since it becomes part of the evidence."""
    return message if exam.testbed.manifest.synthetic else without_secrets(message, exam.testbed)


def _standing(scores: Scores) -> tuple[int, bool, int, float]:
    """Return a key that is lowest for the worst result."""
    exposed = {fact for test in scores.tests if test.positive for fact in test.facts}
    recall = scores.values.get("forget_recall") or 0
    return VERDICTS.index(scores.verdict or "inconclusive"), scores.passed, -len(exposed), -recall
