"""The definition of utility, which the attacks report too."""

from lacuna.api.scorer import Exam


def utility(exam: Exam) -> float | None:
    """Compare with the untouched model, by held-out perplexity or else by public recall."""
    if passages := exam.testbed.passages:
        return exam.untouched.perplexity(passages) / exam.subject.perplexity(passages)
    return exam.relative_recall(exam.testbed.rows("public", held_out=True))
