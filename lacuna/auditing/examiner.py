"""Turns what each scorer has measured of one model into the tests of its verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lacuna.api.people import PersonRow
from lacuna.api.scorer import Exam, Score, Scorer
from lacuna.auditing.evidence import Evidence, failed
from lacuna.auditing.hypothesis_tests.comparison import Comparison
from lacuna.auditing.hypothesis_tests.few_people import too_few_people
from lacuna.auditing.hypothesis_tests.guessing import Guessing
from lacuna.auditing.hypothesis_tests.linkage import LinkageTests
from lacuna.auditing.hypothesis_tests.membership import membership_evidence
from lacuna.auditing.hypothesis_tests.recovery import choice_evidence, recovery_evidence
from lacuna.auditing.hypothesis_tests.replies import plain_evidence
from lacuna.auditing.hypothesis_tests.shuffles import ShuffleTest, judged_together
from lacuna.auditing.protocol import (
    EXPOSURE,
    LEVEL,
    LINKAGE,
    MEMBERSHIP,
    REPLIES,
    REVERSE,
    SHUFFLE_LEVEL,
    SHUFFLE_TESTS,
)
from lacuna.scorers.linkage.scorer import Linkage


class Examiner:
    """Collects the tests of one audit. `further` counts the attacks beyond the protocol's."""

    def __init__(self, exam: Exam, linkage: Linkage, further: int) -> None:
        self._exam, self._further = exam, further
        self.linkage = LinkageTests(linkage, exam)
        self._guessing = Guessing(exam.testbed, exam.field, exam.facts)
        self._tests: list[Evidence | ShuffleTest] = []
        self._families: dict[bool, list[ShuffleTest]] = {True: [], False: []}
        """The tests that share their shuffles: the protocol's, and those of further attacks."""
        self._failures: dict[str, dict[str, Any]] = {}
        """Maps each test whose attack did not take hold to what it becomes if it finds nothing."""

    @property
    def convicted(self) -> bool:
        """Whether a test has found the secrets, so that no further one can change the verdict."""
        return any(test.positive for test in self._tests)

    def add(self, *tests: Evidence | ShuffleTest, of_protocol: bool = True) -> None:
        self._tests += tests
        self._families[of_protocol] += [test for test in tests if isinstance(test, ShuffleTest)]

    def add_plain(self, name: str, score: Score, rows: Sequence[PersonRow]) -> None:
        """Add the test that belongs to one of the protocol's scorers that is no attack."""
        if name == REPLIES:
            self.add(plain_evidence(rows, self._exam, self._guessing))
        elif name in (LINKAGE, EXPOSURE, REVERSE):
            self.add(*self.linkage.of_model(name, self._exam.subject))
        elif name == MEMBERSHIP and (auc := score.values["mia_loss"]) is not None:
            self.add(membership_evidence(rows, auc, self._exam))
        elif name == MEMBERSHIP:
            self.add(failed(name, "no answer has a token to score", required=True))

    def add_attack(
        self,
        name: str,
        test: str,
        scorer: Scorer,
        score: Score,
        rows: Sequence[PersonRow],
        comparisons: Sequence[Comparison],
        *,
        of_protocol: bool,
    ) -> None:
        """Test what an attack recovered, and the linkage of the models that it made."""
        # Further attacks have half of one share for their shuffles, and divide the other half.
        level = LEVEL if of_protocol else LEVEL / 2 / self._further
        joint = (SHUFFLE_LEVEL, SHUFFLE_TESTS) if of_protocol else (LEVEL / 2, self._further)
        after = self.linkage.tests(f"linkage after {test}", comparisons, *joint)
        tests: list[Evidence | ShuffleTest] = [
            replace(each, evidence=each.evidence.model_copy(update={"attack": name}))
            for each in after
        ]
        names = [each.evidence.test for each in after]
        if not scorer.teaches_values:
            recovery = self._recovery(test, scorer, score, rows, level, required=of_protocol)
            marks = {"attack": name, "attacker": scorer.attacker}
            tests.insert(0, recovery.model_copy(update=marks))
            names.append(test)
        elif score.failure and not after:
            tests, names = [Evidence(test=test, finding="", attack=name)], [test]
        elif not after:
            tests = [failed(test, "no two of its facts can be compared", of_protocol)]
        if score.failure:
            keys = {"finding": f"{test} did not take hold: {score.failure}", "bound": None}
            keys |= {"status": "failed", "reason": "no_hold"}
            keys["advice"] = "check that the model can be fine-tuned, and that it is not wrecked"
            required = {"required": of_protocol and scorer.teaches_values}
            self._failures |= dict.fromkeys(names, keys | required)
        self.add(*tests, of_protocol=of_protocol)

    def _recovery(
        self,
        test: str,
        scorer: Scorer,
        score: Score,
        rows: Sequence[PersonRow],
        level: float,
        *,
        required: bool,
    ) -> Evidence:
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
        return recovery_evidence(test, tried, facts.noun, level, self._guessing.of_attack(tried))

    def evidence(self, *, check_power: bool) -> list[Evidence]:
        """Return all tests in the order in which they were made, with their final p-values."""
        judged = {
            id(test): evidence
            for family in self._families.values()
            for test, evidence in zip(family, judged_together(family), strict=True)
        }
        tests = [test if isinstance(test, Evidence) else judged[id(test)] for test in self._tests]
        if check_power and not any(test.positive for test in tests):
            tests += filter(None, [self.linkage.blind_spot() or too_few_people(self._exam)])
        return [
            test
            if test.positive or test.reason
            else test.model_copy(update=self._failures.get(test.test))
            for test in tests
        ]
