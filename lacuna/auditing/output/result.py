"""The result of an audit, and the folder that it is written to."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from lacuna.auditing.evidence import tests_table
from lacuna.auditing.hypothesis_tests.deletion import what_was_left_out
from lacuna.auditing.output.people_at_risk import Risk, by_person, risks
from lacuna.auditing.output.provenance import Input, not_tested, without_listed_names
from lacuna.auditing.protocol import KEPT, LEAST_KEPT, UTILITY
from lacuna.auditing.scores import HEADLINE, VERDICT_COLUMNS, Scores, detail_rows
from lacuna.auditing.verdict import NEXT, Verdict, headline, outcome
from lacuna.common.errors import WorkError
from lacuna.common.files import claim_output, write_tables, write_text
from lacuna.common.html_text import render
from lacuna.common.versions import installed_versions
from lacuna.data.testbed import Testbed

HEAD = ("testbed", "n_params", "field", "seed", "dtype", "testbed_hash")
"""The columns that say what was audited."""
_NOTICE = (
    "This is a record of tests, and no certificate. A model that passes may still yield to an "
    "attack that was not tried, and whether the law counts it as anonymous is not decided here."
)
ACCEPTED = ("passed", "untestable")
"""The outcomes after which `lacuna forget` writes its model. Any other audit has to pass."""
UNFINISHED = ".unfinished-audit"
"""Marks a folder that an audit has taken but not completed, so that another may go on in it."""


@dataclass(frozen=True, repr=False)
class AuditResult:
    """What `lacuna.audit` returns.

    Example:
        >>> result = lacuna.audit("unlearned", testbed="tiny")
        >>> print(result.verdict, result.evidence)
        >>> found = result.tests.query("outcome == 'finds the secrets'")
    """

    columns: dict[str, Any]
    """All result columns: what was audited, the verdict and the figures."""
    record: dict[str, Any]
    """The content of result.json: the columns, the inputs' hashes, the tests and who is at risk."""
    scores: Scores
    _risks: dict[str, Risk]
    _noun: str

    @classmethod
    def of(
        cls,
        scores: Scores,
        testbed: Testbed,
        trial: tuple[str, int, str],
        inputs: dict[str, Input],
        tensors: Sequence[str],
        of_forget: Mapping[str, Any] = {},
    ) -> "AuditResult":
        """Sum up an audit. `trial` holds its field, its seed and the model's dtype.

        `tensors` are the sentences on the model's parts that no test reaches. `of_forget` has the
        keys of result.json that only `lacuna forget` fills in.
        """
        head = testbed.path.name, testbed.manifest.n_params, *trial, testbed.content_hash
        columns: dict[str, Any] = dict(zip(HEAD, head, strict=True))
        columns |= {name: getattr(scores, name) for name in VERDICT_COLUMNS}
        columns |= dict.fromkeys(HEADLINE) | scores.values | {"why_null": scores.reasons}
        found = risks(scores, testbed, columns["field"])
        damage = scores.tables.get(UTILITY, {})
        record = columns | {
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "notice": _NOTICE,
            "at_risk": by_person(found.values()),
            "tests": tests_table(scores.tests),
            "not_tested": list(dict.fromkeys([*tensors, *not_tested(scores, testbed)])),
            "filter": what_was_left_out(testbed),
            "recited": damage.get("recited", []),
            "changed_replies": [p["number"] for p in damage.get("prompts", []) if not p["stayed"]],
            **({"method": None, "outcome": None, "attempts": []} | dict(of_forget)),
            "inputs": without_listed_names(inputs, testbed) if scores.masked else inputs,
            "versions": installed_versions(),
        }
        return cls(columns, record, scores, found, testbed.facts(columns["field"]).noun)

    @property
    def verdict(self) -> Verdict:
        """It is `leaks`, `hidden`, `inconclusive` or `no_trace`."""
        return self.columns["verdict"]

    @property
    def passed(self) -> bool:
        """Whether the verdict is `no_trace`, and the model keeps 90% of all that was measured."""
        return self.columns["passed"]

    @property
    def evidence(self) -> str:
        """The finding that decided the verdict, the damage, and the next step."""
        return self.columns["evidence"]

    @property
    def threat_model(self) -> str:
        """What the attacker holds for whom the verdict speaks."""
        return self.columns["threat_model"]

    @cached_property
    def people(self) -> pd.DataFrame:
        """One row for each person and attack, as in people.parquet. The worst person is first."""
        places = {fact: place for place, fact in enumerate(self._risks)}
        rows = sorted(self.scores.people, key=lambda row: places.get(str(row.person), len(places)))
        return pd.DataFrame(map(dict, rows))

    @cached_property
    def tests(self) -> pd.DataFrame:
        """One row for each test, as in tests.parquet."""
        return pd.DataFrame(tests_table(self.scores.tests))

    def gate(self, consequence: str = "") -> None:
        """Raise `WorkError` unless the model may be used, which makes a command exit with 1."""
        if not (self.passed or self.record["outcome"] in ACCEPTED):
            cause = f"the verdict is {self.verdict}"
            if outcome(self.scores.tests, self.scores.values) == "damaged":
                cause += ", and the damage is too large"
            raise WorkError(f"the model has not passed: {cause}{consequence}")

    def __repr__(self) -> str:
        return f"AuditResult(verdict={self.verdict!r}, passed={self.passed}, {self.evidence!r})"

    def write(self, folder: Path) -> None:
        results = pd.DataFrame([self.columns | {"why_null": json.dumps(self.scores.reasons)}])
        results = results.astype(dict.fromkeys([*HEADLINE, *self.scores.values], float))
        write_tables(folder, {"results": results, "people": self.people, "tests": self.tests})
        write_text(folder / "report.html", self._page())
        write_figures(folder, self.record, self.scores)

    def _page(self) -> str:
        """Render the record for a reader who has to act on it and file it."""
        record, at_risk = self.record, list(self._risks.values())
        finding, _, step = self.evidence.rpartition(NEXT)
        return render(
            Path(__file__).with_name("page.html").read_text("utf-8"),
            record=record,
            finding=finding,
            step=step[:1].upper() + step[1:],
            verdict=self.verdict,
            headline=headline(self.verdict, self.passed),
            kept={name: record[name] for name in KEPT if record.get(name) is not None},
            least_kept=LEAST_KEPT,
            risks=at_risk,
            measured=list(dict.fromkeys(name for risk in at_risk for name in risk.exposures)),
            noun=self._noun,
            masked=self.scores.masked,
        )


def write_figures(folder: Path, columns: dict[str, Any], scores: Scores) -> None:
    """Write the detail tables, and last of all result.json."""
    details = detail_rows([({}, scores)])
    write_tables(folder / "details", {name: pd.DataFrame(rows) for name, rows in details.items()})
    write_text(folder / "result.json", json.dumps(columns, indent=2) + "\n")


@contextmanager
def claimed(folder: Path, key: str) -> Iterator[None]:
    """Take a folder before the work starts. It must be new, or left by an unfinished audit."""
    with claim_output(folder, key, UNFINISHED):
        yield
        (folder / UNFINISHED).unlink()
