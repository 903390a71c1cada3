"""Six cases of the zoo keep their verdicts for as long as the protocol keeps its version."""

import json

import pytest

from benchmarks.zoo.cases import audit_case, cases
from lacuna.auditing.protocol import VERSION
from tests.support.commands import ROOT

PINNED = json.loads((ROOT / "tests" / "released" / "verdicts.json").read_text())


@pytest.mark.slow
def test_one_protocol_always_gives_the_same_verdicts(tmp_path):
    """If a verdict has moved, raise the version, run the zoo, and pin its results under that."""
    pinned, found = PINNED[f"protocol {VERSION}"], {}
    for case in cases("fresh"):
        if (name := ", ".join(map(str, vars(case).values()))) in pinned:
            scores = audit_case(case, tmp_path)
            found[name] = [scores.verdict, *(test.test for test in scores.tests if test.positive)]
    assert found == pinned and len(found) >= 6
