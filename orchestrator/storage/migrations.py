"""Brings run folders of formats 1 to 3 to the present format as they are read.

The stored files are never changed. Only scheduling/older_trials.py also knows an older format.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lacuna.api.people import NO_ATTACK, PersonRow
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.hypothesis_tests.recovery import recovery_evidence, replies_evidence
from lacuna.auditing.protocol import FALSE_ALARMS
from lacuna.auditing.verdict import judge
from lacuna.common.iterables import group_by
from orchestrator.results.records import FORMAT_VERSION, RunManifest, TrialResult

Json = dict[str, Any]
KeyOf = Callable[[Json], str]
"""Hashes a stored spec. It is passed in, since knowing the methods' parameters needs PyTorch."""

_LOSS_DEFAULTS: Json = {"open_unlearning": False, "sam_rho": 0.0, "lat_epsilon": 0.0}
_LOSS_DEFAULTS |= {"lat_block": None, "lat_steps": 16, "lat_lr": 0.05}
_LOSS_DEFAULTS |= {"adam_epsilon": 1e-8, "max_grad_norm": 1.0, "warmup_from_zero": False}
_RETRAIN_DEFAULTS = {"lora": None, "lora_alpha": 32.0}
_SEARCH_DEFAULTS = {"search": None, "search_lr": [1e-5, 3e-3], "min_utility": 0.9}
OMITTED: dict[str, Json] = {"relearn": _SEARCH_DEFAULTS, "relearn_half": _SEARCH_DEFAULTS}
OMITTED["tofu"] = {"open_unlearning": False}
OMITTED["membership"] = {"gradient": True}
"""The parameters that formats 1 and 2 leave out at their defaults: of a loss, and by scorer."""
_ABSENT = {"mask.safetensors": "mask.safetensors", "reference": "reference"}
_ABSENT |= {"pre": "testbed's pre/", "twin": "testbed's twin/"}
"""The words by which a null's reason in format 1 names each optional part of a testbed."""
_NO_LINKAGE = Evidence(
    test="linkage",
    finding="linkage did not run",
    status="skipped",
    reason="not_listed",
    advice="run the sweep again with the default scorers",
)


def migrated_manifest(data: Json) -> Json:
    if (version := data["format_version"]) == FORMAT_VERSION:
        return data
    if version == 3:
        return _manifest_of_format_3(data)
    origins, code = data.get("origins", {}), data.setdefault("code", {})
    for trial in data["trials"]:
        _migrate_trial(trial)
        # These formats hashed a user's code together with ours, so the hash cannot be compared.
        if trial["trial_id"] in code or _is_plugin(trial, origins):
            code[trial["trial_id"]] = None
        origin = origins.get(f"testbed {trial['testbed_hash']}")
        if version == 1 and origin and trial["field"] == "facts":
            origin["synthetic"] = False  # it took any probe set in TOFU's layout for synthetic
    for name, scorer in data["scorers"].items():
        scorer["params"] = OMITTED.get(name, {}) | scorer["params"]
    return data | {"format_version": FORMAT_VERSION}


def migrated_record(data: Json) -> Json:
    """Migrate a trial's record. It keeps its `format_version`, for `migrate_signatures`."""
    if (version := data["format_version"]) == FORMAT_VERSION:
        return data
    if version == 3:
        _add_lora(data["entry"])
        if data["spec"] and data["entry"]["method"] == "retrain":
            data["spec"]["method"]["params"] |= _RETRAIN_DEFAULTS
        return data
    _migrate_trial(with_owners(data)["entry"])
    last = data["reports"][-1]
    if version == 1:
        reasons = " ".join(last["reasons"].values())
        data["absent"] = [part for part, words in _ABSENT.items() if words in reasons]
    if last["status"] == "done":
        last |= {"protocol": 1, "tests": list(_tests(last))}
        if version == 1:  # it stored no verdict
            last["verdict"], _, last["evidence"], _ = judge(
                [*last["tests"], _NO_LINKAGE], last["values"]
            )
    return data


def with_owners(record: Json) -> Json:
    """Give a record's rows the `owner` that format 2 calls `same_fact`, in place."""
    if record["format_version"] < 3:
        for row in record["reports"][-1]["people"]:
            row.setdefault("owner", row.pop("same_fact", None))
    return record


def _manifest_of_format_3(data: Json) -> Json:
    for trial in data["trials"]:
        _add_lora(trial)
        if _is_plugin(trial, data["origins"]):  # it hashed the file's comments too
            data["code"][trial["trial_id"]] = None
    if origin := data["origins"].get("method retrain"):
        origin["defaults"] |= _RETRAIN_DEFAULTS
    # Some specs have other keys now, so the stored ids are worked out again.
    return data | {"format_version": FORMAT_VERSION, "stored_ids": None}


def _add_lora(trial: Json) -> None:
    """Give a trial of `retrain` the parameters that format 3 lacks."""
    if trial["method"] == "retrain":
        params = json.loads(trial["params"]) | _RETRAIN_DEFAULTS
        trial["params"] = json.dumps(params, sort_keys=True)


def _migrate_trial(trial: Json) -> None:
    params = json.loads(trial["params"])
    if "retain_rows" in params:  # every loss method has this parameter
        trial["params"] = json.dumps(_LOSS_DEFAULTS | params, sort_keys=True)
    trial["external"] = trial["method"].endswith(" (external)")
    trial["precision_noise"] = 0.025  # the fronts of these formats were drawn with it


def _is_plugin(trial: Json, origins: Mapping[str, Json]) -> bool:
    keys = f"method {trial['method']}", f"localizer {trial['localizer']}"
    return any(":" in origins[key]["use"] for key in keys if key in origins)


def _tests(last: Json) -> Iterator[Evidence]:
    """Restate the tests of protocol 1, which shared its level among those that had a null."""
    rows = [PersonRow(**row) for row in last["people"]]
    if asked := [row for row in rows if row.attack == NO_ATTACK and row.split == "forget"]:
        chances = {str(r.person): chance for r in asked if (chance := getattr(r, "chance", 0))}
        yield replies_evidence(asked, "people", chances)
    stored = last.get("tests", [])
    tried = (row for row in rows if row.attack not in (None, NO_ATTACK) and row.leaked is not None)
    tested = {test["scorer"] for test in stored}
    attacks = group_by((row for row in tried if row.scorer not in tested), lambda row: row.attack)
    valid = sum(any(row.split == "control" for row in tries) for tries in attacks.values())
    level = FALSE_ALARMS / max(1, valid + sum(not test["no_null"] for test in stored))
    for test in stored:
        keys = {"attack": test["attack"], "linkage": test["statistic"] if test["attack"] else None}
        if test["no_null"]:
            keys["reason"] = "no_null" if test["p"] <= level else None
            yield Evidence(test=test["name"], finding=test["finding"], **keys)
        else:
            yield Evidence.of_p(test["name"], test["finding"], test["p"], level, **keys)
    for name, tries in attacks.items():
        yield recovery_evidence(str(name), tries, "people", level)


def stored_ids(
    manifest: RunManifest | None, records: Iterable[TrialResult], key_of: KeyOf
) -> dict[str, str]:
    """Map the present key of each stored trial to its id, where the two differ.

    Of several trials that differ only in unused parameters, one stands for all: one that is done,
    and if possible one that the latest command asked for.
    """
    if manifest and manifest.stored_ids is not None:
        return manifest.stored_ids
    listed = {trial.trial_id for trial in manifest.trials} if manifest else set()
    trials = sorted(
        (r.last.status == "done", r.entry.trial_id in listed, key_of(spec), r.entry.trial_id)
        for r in records
        if (spec := _stored_spec(r, manifest))
    )
    ids = {key: trial_id for *_, key, trial_id in trials}
    return {key: trial_id for key, trial_id in ids.items() if key != trial_id}


def _stored_spec(record: TrialResult, manifest: RunManifest | None) -> Json | None:
    """Return a record's spec, or None if its folder does not say enough to tell it.

    Formats 1 and 2 stored none, and every built-in class was at version 1. A user's class and an
    input file were identified only by the id, so such a spec will equal no present one.
    """
    if record.spec:
        return record.spec
    entry, trials = record.entry, manifest.trials if manifest else []
    if manifest and _is_plugin(dict(entry), {k: dict(v) for k, v in manifest.origins.items()}):
        return None
    other_people = False
    if entry.validation:  # it tuned on other people, unless the sweep reports another field
        of_testbed = [trial for trial in trials if trial.testbed_hash == entry.testbed_hash]
        reported = {trial.field for trial in of_testbed if not trial.validation}
        if not reported or entry.trial_id not in {trial.trial_id for trial in of_testbed}:
            return None
        other_people = entry.field in reported
    params = json.loads(entry.params)
    of_localizer = {k.partition(".")[2]: params.pop(k) for k in list(params) if "." in k}
    return entry.model_dump(include={"testbed_hash", "field", "seed", "dtype"}) | {
        "validation": other_people,
        "requests": params.pop("requests", 1),
        "training": 1,
        "method": {"name": entry.method, "params": params, "code": []},
        "localizer": entry.localizer
        and {"name": entry.localizer, "params": of_localizer, "code": []},
    }


def older_run_folders(output: Path) -> list[Path]:
    """Return the run folders that release 0.2.0 kept in an output of `lacuna forget`."""
    return sorted(manifest.parent for manifest in output.glob("runs/*/run.json"))


def older_drafts(folder: Path) -> list[Path]:
    """Return what a killed command of a release may have left in a run folder."""
    working = [file.parent for file in folder.glob(".working/reserve")]
    return [*working, *folder.glob(".????????.exporting/")]
