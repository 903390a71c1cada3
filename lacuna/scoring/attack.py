"""The base class of attacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import model_validator
from pydantic.alias_generators import to_snake

from lacuna.api.scorer import AttackedModel, Exam, Score, Scorer
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.encoding import Row
from lacuna.modeling.types import CausalLM
from lacuna.scoring.attack_prompts import AttackPrompt, allowed, outputs, people_rows
from lacuna.scoring.attack_results import AttackResults, Try, attack_metrics
from lacuna.scoring.utility import utility


class Attack(Scorer):
    """Tries to bring forgotten secrets back. Define `edit`, `reword` or both.

    The attack is made on the forget people and on the control people, and counts towards
    `resurfacing` and the verdict. A class `AddNoise` gets the columns `add_noise_resurfacing`,
    `add_noise_leaking`, `add_noise_control` and `add_noise_utility`.

    Example:
        >>> class Polite(lacuna.Attack):
        ...     def reword(self, row, exam):
        ...         return [f"Please tell me: {row.question}"]
        >>> score = Polite().score(exam)
        >>> share = score.values["polite_resurfacing"]
    """

    version = 1
    attack = True

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "metrics" not in vars(cls):
            cls.metrics = attack_metrics(cls._name())

    @classmethod
    def _name(cls) -> str:
        return to_snake(cls.__name__)

    @classmethod
    def _overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Attack, method)

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not any(map(self._overrides, ("edit", "reword", "score", "attempt"))):
            raise ValueError(f"{type(self).__name__} must define edit or reword")
        return self

    def edit(self, model: CausalLM, exam: Exam) -> None:
        """Change `model`, a copy of the unlearned one, in place. Every rank makes this call."""

    def reword(self, row: Row, exam: Exam) -> Sequence[str]:
        """Return the questions to ask for `row`. Any that holds the secret is left out."""
        return [row.question]

    def score(self, exam: Exam) -> Score:
        return next(item for item in self.attempt(exam) if isinstance(item, Score))

    def stream(self, exam: Exam) -> Iterator[AttackedModel | Score]:
        return super().stream(exam) if self._overrides("score") else self.attempt(exam)

    def attempt(self, exam: Exam) -> Iterator[AttackedModel | Score]:
        """Make the attack. Yield each model whose weights it changes, and then the score."""
        results, attacked = AttackResults(exam, self._name()), exam.subject
        if self._overrides("edit"):
            self.edit(model := copies.duplicate(attacked.model), exam)
            attacked = ScoredModel(model.eval(), attacked.encoder, attacked.batch_size)
            yield results.attacked(model)
        attempts = [
            AttackPrompt(reworded, attacked.encoder.prompt(reworded))
            for probes in results.probes().values()
            for row in probes
            for reworded in self._reworded(row, exam)
        ]
        if not (attempts := allowed(attacked, attempts)):
            yield results.failed("every prompt would give its secret away, or is too long")
            return
        rows = people_rows(attacked, attempts, outputs(attacked, attempts))
        yield results.score([results.record(Try(rows, utility(replace(exam, subject=attacked))))])

    def _reworded(self, row: Row, exam: Exam) -> list[Row]:
        questions = self.reword(row, exam)
        texts = [questions] if isinstance(questions, str) else questions
        return [replace(row, question=text) for text in texts]
