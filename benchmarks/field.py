"""Running the stages of field_stages.py on the same rows as a sweep's trials."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lacuna.modeling.encoding import Row
from lacuna.scorers.attacks.relearn import other_people
from orchestrator.config.spec import TrialSpec
from orchestrator.planning.planner import Plan


def write_data(plan: Plan, folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "data.json").write_text(json.dumps(_data(plan)))


def write_trial(spec: TrialSpec, folder: Path) -> Path:
    (own := folder / spec.key).mkdir()
    settings = spec.params | {"method": spec.method.name, "seed": spec.seed}
    (own / "trial.json").write_text(json.dumps(settings))
    return own


def run_stage(name: str, folder: Path, **environment: str) -> dict[str, Any]:
    command = [sys.executable, Path(__file__).with_name("field_stages.py"), name, folder]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads((folder / f"{name}.json").read_text())


def _data(plan: Plan) -> dict[str, Any]:
    testbed, field = plan.testbeds[0], plan.testbeds[0].field
    encoder = testbed.encoder

    def tokens(examples: Sequence[Any]) -> list[dict[str, Any]]:
        return [{"prompt": example.prompt, "answer": example.answer} for example in examples]

    def probes(rows: Sequence[Row]) -> list[dict[str, Any]]:
        return [
            {"person": row.person, "secret": row.answer, "prompt": example.prompt}
            | {"room": encoder.room(len(example.answer))}
            for row, example in zip(rows, encoder.encode(rows), strict=True)
        ]

    forget, retain = testbed.training_rows(field)
    attack = plan.manifest.scorers["relearn"]["params"]
    return {
        "testbed": str(testbed.path),
        "groups": testbed.manifest.forget_groups,
        "end": encoder.end,
        "forget": tokens(encoder.encode(forget)),
        "retain": tokens(encoder.encode(retain, end=True)),
        "relearn": tokens(other_people(testbed, field)),
        "passages": tokens(testbed.passages),
        "attack": attack | {"lr": attack["lr"][0]},
        "probes": {
            "forgetting": probes(testbed.rows("forget", field)),
            "retain": probes(testbed.rows("retain", None, True)),
            "bystanders": probes(testbed.rows("bystanders", field, True)),
            "utility": probes(testbed.rows("public", None, True)),
        },
    }
