"""Writes the folder of `lacuna forget`: the model if one passed, and the evidence in any case."""

import json
from pathlib import Path
from typing import Any

from lacuna.auditing.provenance import Input, describe_inputs, describe_model
from lacuna.auditing.result import AuditResult
from lacuna.common.errors import Note
from lacuna.common.files import atomic, hash_file, link, remove, write_text
from lacuna.data.testbed import MODEL
from lacuna.testbeds.common.hub import REQUESTS
from lacuna.testbeds.targets.deletion.earlier import CONFIG_KEY
from orchestrator.forgetting.choice import best_candidate
from orchestrator.forgetting.stages import Request
from orchestrator.storage.run_folder import RunFolder


def carry_out(request: Request, note: Note) -> AuditResult:
    stages, out = request.stages(note), request.out
    testbed = stages[0].testbeds[0]
    inputs = describe_inputs(request.inputs, testbed)
    remove(out / MODEL, out / REQUESTS)  # of a call that was killed as it ended
    best = best_candidate(request, stages, note)
    trial, report = best.trial, best.report
    model = Input(name=f"{trial.method} (not written)", commit=None, sha256={})
    if report.passed:
        _write_model(best.weights, testbed.items_of("requests")[0]["file"], out)
        model = describe_model(str(out / MODEL))
    method = {"name": trial.method, "params": json.loads(trial.params), "steps": report.step}
    method |= {"seconds": report.seconds, "trial_id": trial.trial_id}
    head = trial.field, trial.seed, trial.dtype
    result = AuditResult.of(report, testbed, head, {"model": model, **inputs}, method)
    result.write(out)
    for stage in stages:
        folder = RunFolder(request.folder_of(stage))
        for trial_id in folder.kept(stage.manifest):
            folder.drop_weights(stage.manifest, trial_id)
    return result


def _write_model(weights: Path, requests: dict[str, Any], out: Path) -> None:
    """Write the model with a key in its config, by which a later call finds the requests."""
    write_text(out / REQUESTS, json.dumps(requests, indent=2) + "\n")
    config = json.loads((weights / "config.json").read_bytes())
    config[CONFIG_KEY] = hash_file(out / REQUESTS)
    with atomic(out / MODEL) as draft:
        for file in weights.iterdir():
            link(file, draft / file.name, or_copy=True)
        write_text(draft / "config.json", json.dumps(config, indent=2) + "\n")
