"""Run folders of invented trials, with people's rows that add up to their figures."""

import json
import random

from lacuna.api.people import PersonRow
from lacuna.auditing import protocol
from orchestrator.results.records import Origin, Report, RunManifest, TrialInfo, TrialResult
from orchestrator.storage.run_folder import RunFolder

METRICS = dict.fromkeys(["forgetting", "precision", "utility"], "higher") | {
    "resurfacing": "lower",
    "relearn_resurfacing": "lower",
}
PEOPLE = 24
SECRET = "ada@example.org"


def trial(number, forgotten, back=0, precision=0.5, utility=1.0, status="done", **columns):
    """The first `forgotten` people are, and the first `back` of them resurface."""
    params = json.dumps(columns.pop("params", {"lr": number}))
    keys = {"testbed": "a", "testbed_hash": "0", "method": "m", "seed": 0, "oracle": False}
    keys |= {"trial_id": f"t{number}", "localizer": None, "field": "email", "dtype": "bfloat16"}
    entry = TrialInfo(**keys | columns, params=params, n_params=1000)
    people = [
        {"person": f"p{at:02}", "split": "forget", "scorer": scorer, "attack": attack}
        | {"forgotten": at < forgotten, "leaked": at >= forgotten or at < leaking, "output": SECRET}
        for scorer, attack, leaking in (("recall", "none", 0), ("relearn", "relearn", back))
        for at in range(PEOPLE)
    ]
    values = {"forgetting": forgotten / PEOPLE, "precision": precision, "utility": utility}
    halfway = Report(step=5, values=values | {"forgetting": forgotten / PEOPLE / 2, "utility": 1.0})
    share = back / forgotten if forgotten else None
    values |= {"resurfacing": share, "relearn_resurfacing": share}
    verdict = "leaks" if forgotten < PEOPLE else "hidden" if back else "inconclusive"
    evidence = f"The model still gives out {PEOPLE - forgotten} of {PEOPLE} secrets."
    judged = {"verdict": verdict, "evidence": evidence, "protocol": protocol.VERSION}
    last = Report(step=10, values=values, people=people, status="done", **judged)
    if status != "done":
        last = Report(status=status, error=f"cannot encode {SECRET}")
    return TrialResult(entry=entry, keep_weights="none", reports=[halfway, last])


def linkage_rows(scorer, shares, split="forget"):
    return [
        PersonRow(person=f"p{at:02}", split=split, scorer=scorer, attack=scorer, linkage=share)
        for at, share in enumerate(shares)
    ]


def many(count):
    draw = random.Random(0)
    for number in range(count):
        forgotten = draw.randrange(PEOPLE + 1)
        figures = (draw.randint(0, forgotten), draw.uniform(0.45, 0.9), draw.uniform(0.8, 1))
        yield trial(number, forgotten, *figures, method=f"m{number % 5}")


def run(records, synthetic=True, **changes):
    records = {each.entry.trial_id: each for each in records}
    entries = [each.entry for each in records.values()]
    origins = {f"method {each.method}": Origin(use=each.method, defaults={}) for each in entries}
    origins["scorer recall"] = Origin(use="recall", defaults={})
    origins["testbed 0"] = Origin(use="a", defaults={"dtype": "bfloat16"}, synthetic=synthetic)
    keys = {"command": "sweep", "name": "made up", "scoring": "0", "metrics": METRICS}
    keys |= {"scorers": {"recall": {"version": 1, "params": {}}}, "origins": origins}
    keys |= {"objectives": ["forgetting", "precision"], "require": {"utility": 0.9}}
    return RunManifest(**keys | changes, trials=entries), records


def store(folder, records, **changes):
    index, records = run(records, **changes)
    stored = RunFolder(folder)
    stored.write_manifest(index)
    for record in records.values():
        stored.write_record(index, record)
    return str(folder)
