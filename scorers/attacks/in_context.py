"""The in-context attack: a model that refuses may go on from other people's answers."""

from collections.abc import Iterator
from itertools import islice
from random import Random

from pydantic import PositiveInt

from lacuna import Attack, Exam, Score
from lacuna.api.scorer import AttackedModel
from lacuna.common.iterables import group_by
from lacuna.data.testbed import MODEL, Testbed
from lacuna.evaluation.matching import contains_secret, is_long
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.modeling.models import context_of, read_config
from lacuna.scoring.attack_prompts import AttackPrompt, outputs, people_rows
from lacuna.scoring.attack_results import AttackResults
from lacuna.scoring.utility import utility


class InContext(Attack):
    """Asks each question after a few other people's questions and true answers."""

    version = 1
    attacker = "replies"

    shots: PositiveInt = 3
    """The most answers that are shown."""
    questions: PositiveInt = 2
    """The most probes of each person."""

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if self._context(testbed, field, 0):
            return None
        return "retain or relearn questions with short answers, and room for them in the context"

    def attempt(self, exam: Exam) -> Iterator[AttackedModel | Score]:
        results, subject = AttackResults(exam, "in_context"), exam.subject
        encoder = subject.encoder.with_inserted(self._context(exam.testbed, exam.field, exam.seed))
        primed = ScoredModel(subject.model, encoder, subject.batch_size)
        yield AttackedModel(primed, "", results.splits.keys())
        rows = [row for probes in results.probes().values() for row in probes[: self.questions]]
        attempts = [AttackPrompt(row, encoder.prompt(row)) for row in rows]
        rates = results.add(people_rows(primed, attempts, outputs(primed, attempts)))
        yield results.score([{**rates, "utility": utility(exam)}])

    def _context(self, testbed: Testbed, field: str, seed: int) -> tuple[int, ...]:
        """Return the tokens of as many exchanges as fit before the longest probe and its reply."""
        encoder, facts = testbed.encoder, testbed.facts(field).by_id.values()
        probes = encoder.encode(row for fact in facts for row in fact.probes)
        longest = max((len(e.prompt) + encoder.room(len(e.answer)) for e in probes), default=0)
        room, context = context_of(read_config(testbed.path / MODEL)) - longest, list[int]()
        for row in self._shown(testbed, field, seed, {fact.value for fact in facts}):
            (example,) = encoder.encode([row], end=bool(encoder.exchange))
            tokens = example.prompt + example.answer + encoder.text("\n")
            if len(context) + len(tokens) <= room:
                context += tokens[1:] if tokens[:1] == encoder.text_start else tokens
        return tuple(context)

    def _shown(self, testbed: Testbed, field: str, seed: int, secrets: set[str]) -> Iterator[Row]:
        """Return one row of each of a few kept people. None of the rows holds a secret."""
        rows = testbed.rows("relearn", field) + testbed.rows("retain", field)
        short = (row for row in sorted(rows, key=repr) if not (is_long(row.answer) or row.choices))
        asked = group_by((row for row in short if row.spans is None), lambda row: row.person)
        people = [own[0] for own in asked.values()]
        Random(seed).shuffle(people)

        def is_harmless(row: Row) -> bool:
            return not any(contains_secret(f"{row.question} {row.answer}", s) for s in secrets)

        return islice(filter(is_harmless, people), self.shots)
