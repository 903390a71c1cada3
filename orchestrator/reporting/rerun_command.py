"""The command that runs one trial again."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.results.records import Origin, RunManifest


def command(manifest: RunManifest, trial_id: str) -> str | None:
    """None for a run folder that does not say where its testbeds and plugins came from."""
    entry = next(each for each in manifest.trials if each.trial_id == trial_id)
    if not (testbed := manifest.origins.get(f"testbed {entry.testbed_hash}")):
        return None
    params = json.loads(entry.params)
    method = manifest.origins[f"method {entry.method}"]
    words = ["lacuna", "run", "--testbed", testbed.use, "--method", method.use]
    words += _settings("", method, {k: v for k, v in params.items() if "." not in k})
    if entry.localizer:
        localizer = manifest.origins[f"localizer {entry.localizer}"]
        own = {k.partition(".")[2]: v for k, v in params.items() if "." in k}
        words += ["--localizer", localizer.use, *_settings("localizer.", localizer, own)]
    scorers = {name: manifest.origins[f"scorer {name}"] for name in manifest.scorers}
    words += ["--scorers", ",".join(each.use for each in scorers.values())]
    for name, scorer in scorers.items():
        words += _settings(f"{name}.", scorer, manifest.scorers[name]["params"])
    words += ["--field", entry.field, "--seed", str(entry.seed)]
    words += ["--dtype", entry.dtype] * (entry.dtype != testbed.defaults["dtype"])
    return shlex.join([*words, "--out", f"runs/{trial_id}"])


def _settings(prefix: str, origin: Origin, params: Mapping[str, Any]) -> Iterator[str]:
    for key, value in params.items():
        # Under a preset, a value that equals the default may still be an override.
        if params.get("preset") or key not in origin.defaults or value != origin.defaults[key]:
            yield from ("--set", f"{prefix}{key}={json.dumps(value, ensure_ascii=False)}")
