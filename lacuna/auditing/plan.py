"""Decides which scorers run on a model, and which of them make the tests of its verdict."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from lacuna.api.scorer import Scorer
from lacuna.auditing import protocol
from lacuna.data.testbed import Testbed
from lacuna.scorers import SCORERS

Scorers = Mapping[str, Scorer]
Runs = Literal["always", "until detected", "lacks data", "not asked"]


@dataclass(frozen=True)
class Step:
    """One scorer's part in an audit."""

    name: str
    scorer: Scorer
    runs: Runs
    lacks: str | None
    """What the testbed lacks for the step's test."""
    _: KW_ONLY
    listed: bool = False
    """Whether the user asked for it."""
    of_protocol: bool = True
    """Whether it makes one of the protocol's tests. Any other attack makes a further test."""
    has_columns: bool = True
    """Whether the results have its metrics, which are null if it does not run."""

    @property
    def test(self) -> str:
        is_variant = self.name in protocol.SCORERS and not self.of_protocol
        return f"{self.name} as listed" if is_variant else self.name

    def is_skipped(self, detected: bool) -> bool:
        """Return whether the step is left out, given whether a test has `detected` the secrets."""
        return detected if self.runs == "until detected" else self.runs != "always"

    @property
    def required(self) -> bool:
        """Whether `no_trace` needs this step."""
        return self.of_protocol and (self.name in protocol.ALWAYS or not self.lacks)


def standard_protocol(n_params: int) -> Scorers:
    """Return the protocol's scorers, with their settings for a model of this size."""
    return {name: SCORERS[name](**protocol.settings(name, n_params)) for name in protocol.SCORERS}


def plan_audit(listed: Scorers, needed: Scorers, testbed: Testbed, field: str) -> list[Step]:
    """Return the `listed` scorers, and then those that the protocol has `needed` beyond them."""
    steps = []
    for name, scorer in listed.items():
        if name != protocol.REMAINING:
            of_protocol = name in needed and _can_stand_for(scorer, needed[name])
            lacks = _lacks(name, scorer, testbed, field)
            runs: Runs = "lacks data" if scorer.lacks(testbed, field) else "always"
            steps.append(Step(name, scorer, runs, lacks, listed=True, of_protocol=of_protocol))
    covered = {step.name for step in steps if step.of_protocol}
    rest = {
        name: _lacks(name, needed[name], testbed, field) for name in needed if name not in covered
    }
    # To list every test that applies is to ask for the whole protocol.
    is_whole = protocol.REMAINING in listed or all(
        name in listed or (lacks and name not in protocol.ALWAYS) for name, lacks in rest.items()
    )
    for name, lacks in rest.items():
        if not is_whole:
            runs = "not asked"
        elif lacks:
            runs = "lacks data"
        else:
            runs = "always" if name in protocol.BASICS else "until detected"
        has_columns = is_whole and name not in listed
        steps.append(Step(name, needed[name], runs, lacks, has_columns=has_columns))
    return steps


def _can_stand_for(given: Scorer, needed: Scorer) -> bool:
    """An attack with other settings may be weaker, so it cannot replace the protocol's own."""
    has_same_settings = given.model_dump() == needed.model_dump()
    return type(given) is type(needed) and (has_same_settings or not needed.attack)


def _lacks(name: str, scorer: Scorer, testbed: Testbed, field: str) -> str | None:
    if name == protocol.MEMBERSHIP and not testbed.rows("control", field):
        return "control facts that the model never saw"
    return scorer.lacks(testbed, field)
