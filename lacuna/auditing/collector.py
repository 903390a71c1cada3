"""Turns what each step of an audit has measured into the tests of the verdict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lacuna.api.people import PersonRow
from lacuna.api.scorer import AttackedModel, Exam, Score
from lacuna.auditing.evidence import Evidence, Reason, failed
from lacuna.auditing.hypothesis_tests.comparison import Comparison
from lacuna.auditing.hypothesis_tests.guessing import Guessing
from lacuna.auditing.hypothesis_tests.linkage import LinkageTests
from lacuna.auditing.hypothesis_tests.membership import membership_evidence
from lacuna.auditing.hypothesis_tests.near_misses import near_miss_evidence
from lacuna.auditing.hypothesis_tests.recovery import choice_evidence, recovery_evidence
from lacuna.auditing.hypothesis_tests.replies import plain_evidence
from lacuna.auditing.hypothesis_tests.shuffles import ShuffleTest, judged_together
from lacuna.auditing.plan import Step
from lacuna.auditing.protocol import (
    EXPOSURE,
    LEVEL,
    LINKAGE,
    MEMBERSHIP,
    RECALL,
    REMAINING,
    REVERSE,
    SHUFFLE_LEVEL,
    SHUFFLE_TESTS,
)
from lacuna.common.errors import Diverged
from lacuna.scorers.linkage.scorer import people_rows


class EvidenceCollector:
    """Collects the tests of one audit. With `after_attacks`, linkage is tested after each."""

    def __init__(
        self, plan: Sequence[Step], exam: Exam, linkage: LinkageTests, *, after_attacks: bool
    ) -> None:
        self._exam, self._linkage, self._after_attacks = exam, linkage, after_attacks
        self._further = sum(step.scorer.attack and not step.of_protocol for step in plan)
        self._guessing = Guessing(exam.testbed, exam.field, exam.facts)
        self._tests: list[Evidence | ShuffleTest] = []
        self._families: dict[bool, list[ShuffleTest]] = {True: [], False: []}
        """The tests that share their shuffles: the protocol's, and those of further attacks."""
        self._comparisons = defaultdict[str, list[Comparison]](list)
        """Maps each attack's test to the linkage of the models that the attack has made."""
        self._diverged: set[str] = set()
        """The tests of the attacks that made a model whose losses are not finite."""
        self._failures: dict[str, dict[str, Any]] = {}
        """Maps each test whose attack did not converge to what it becomes if it finds nothing."""

    @property
    def detected(self) -> bool:
        """Whether a test has found the secrets, so that no further one can change the verdict."""
        return any(test.positive for test in self._tests)

    def add(self, *tests: Evidence | ShuffleTest, of_protocol: bool = True) -> None:
        self._tests += tests
        self._families[of_protocol] += [test for test in tests if isinstance(test, ShuffleTest)]

    def skip(self, step: Step) -> str:
        """Note why a step makes no test, and return that."""
        reason: Reason
        if step.lacks:
            reason, cause = "lacks_data", f"it needs {step.lacks}"
            advice = f"add {step.lacks}" if step.required else ""
        elif step.runs == "not asked":
            reason, cause = "not_listed", "the scorers do not list it with the protocol's settings"
            advice = f"add `{REMAINING}` to the scorers, which runs every test"
        else:
            reason, cause, advice = "convicted", "a cheaper test had already found the secrets", ""
        finding = f"{step.name} did not run, since {cause}"
        keys: dict[str, Any] = {"status": "skipped", "reason": reason, "advice": advice}
        if step.of_protocol:
            self.add(Evidence(test=step.name, finding=finding, required=step.required, **keys))
        return finding

    def _tests_linkage_after(self, step: Step) -> bool:
        return step.scorer.attack and (self._after_attacks or step.scorer.teaches_values)

    def prepare(self, step: Step) -> None:
        if self._tests_linkage_after(step):
            self._linkage.prepare()

    def measure(self, step: Step, attacked: AttackedModel) -> None:
        """Measure the linkage of a model that an attack has made."""
        if self._tests_linkage_after(step):
            try:
                self._comparisons[step.test] += self._linkage.after(attacked)
            except Diverged:
                self._diverged.add(step.test)

    def with_linkage_rows(self, step: Step, score: Score) -> Score:
        """Give an attack that asks for no secret the people's rows of its strongest linkage."""
        if not (step.scorer.teaches_values and (comparisons := self._comparisons[step.test])):
            return score
        strongest = max(comparisons, key=lambda comparison: comparison.tested.z[0])
        return replace(score, people=people_rows(strongest.forget, step.name))

    def add_step(self, step: Step, score: Score, rows: Sequence[PersonRow]) -> None:
        """Add the tests of a step that has run."""
        if step.scorer.attack:
            self._add_attack(step, score, rows)
        elif not step.of_protocol:
            return
        elif step.lacks:
            self.skip(step)
        elif step.name == RECALL:
            self.add(plain_evidence(rows, self._exam, self._guessing))
            if not (self.detected or self._exam.retrained):
                self.add(*near_miss_evidence(self._exam, self._guessing))
        elif step.name in (LINKAGE, EXPOSURE, REVERSE):
            self.add(*self._linkage.of_model(step.name, self._exam.subject))
        elif step.name == MEMBERSHIP and (auc := score.values["mia_loss"]) is not None:
            self.add(membership_evidence(rows, auc, self._exam))
        elif step.name == MEMBERSHIP:
            self.add(failed(step.name, "no answer has a token to score", required=True))

    def _add_attack(self, step: Step, score: Score, rows: Sequence[PersonRow]) -> None:
        """Test what an attack recovered, and the linkage of the models that it made."""
        test, scorer, of_protocol = step.test, step.scorer, step.of_protocol
        # Further attacks have half of one share for their shuffles, and divide the other half.
        level = LEVEL if of_protocol else LEVEL / 2 / self._further
        joint = (SHUFFLE_LEVEL, SHUFFLE_TESTS) if of_protocol else (LEVEL / 2, self._further)
        marks = {"attack": step.name, "required": of_protocol}
        after = self._linkage.tests(f"linkage after {test}", self._comparisons[test], *joint)
        tests: list[Evidence | ShuffleTest] = [
            replace(each, evidence=each.evidence.model_copy(update=marks)) for each in after
        ]
        names = [each.evidence.test for each in after]
        if not scorer.teaches_values:
            recovery = self._recovery(step, score, rows, level)
            tests.insert(0, recovery.model_copy(update=marks | {"attacker": scorer.attacker}))
            names.append(test)
        elif score.failure and not after:
            tests, names = [Evidence(test=test, finding="", attack=step.name)], [test]
        elif not after and test not in self._diverged:
            tests = [failed(test, "no two of its facts can be compared", of_protocol)]
        if score.diverged or test in self._diverged:
            tests.append(failed(f"linkage after {test}", "the attack diverged", of_protocol))
        if score.failure:
            keys = {"finding": f"{test} did not converge: {score.failure}", "bound": None}
            keys |= {"status": "failed", "reason": "no_hold"}
            keys["advice"] = "check that the model can be fine-tuned, and that it is not wrecked"
            required = {"required": of_protocol and scorer.teaches_values}
            self._failures |= dict.fromkeys(names, keys | required)
        self.add(*tests, of_protocol=of_protocol)

    def _recovery(
        self, step: Step, score: Score, rows: Sequence[PersonRow], level: float
    ) -> Evidence:
        test, scorer, required = step.test, step.scorer, step.of_protocol
        facts = self._exam.facts
        if not any(row.split == "forget" and row.leaked is not None for row in rows):
            return failed(test, score.reasons.get("resurfacing", "it made no try"), required)
        if facts.chances and scorer.has_null:
            return choice_evidence(test, score.tries or [rows], facts.chances, level)
        marks = {} if scorer.has_null else {"uses_untouched": True}
        tried = [
            row.model_copy(update={"owner": facts.owners.get(str(row.person)), **marks})
            for one_try in score.tries or [rows]
            for row in one_try
        ]
        guesses = self._guessing.of_attack(tried)
        return recovery_evidence(test, tried, facts.noun, level, guesses, self._linkage.visible)

    def evidence(self) -> list[Evidence]:
        """Return all tests in the order in which they were made, with their final p-values."""
        judged = {
            id(test): evidence
            for family in self._families.values()
            for test, evidence in zip(family, judged_together(family), strict=True)
        }
        tests = [test if isinstance(test, Evidence) else judged[id(test)] for test in self._tests]
        return [
            test
            if test.positive or test.reason
            else test.model_copy(update=self._failures.get(test.test))
            for test in tests
        ]
