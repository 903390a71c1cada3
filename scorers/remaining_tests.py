"""The entry `audit` in a list of scorers."""

from lacuna import Exam, Score, Scorer


class RemainingTests(Scorer):
    """Runs the tests of the verdict that are not listed, until one of them finds the secrets."""

    version = 1
    metrics = {}

    def score(self, exam: Exam) -> Score:
        """Measure nothing, since `lacuna.auditing` runs those tests after the listed scorers."""
        return Score({})
