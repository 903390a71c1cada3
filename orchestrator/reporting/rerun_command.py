"""Builds the command that repeats one trial."""

import json
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from lacuna.common.yaml_files import as_yaml
from orchestrator.results.records import Origin, RunManifest, TrialInfo


def command_of(
    manifest: RunManifest, trial: TrialInfo, scale: float | None = None, step: int | None = None
) -> str | None:
    """Return the command, or None for a run folder that does not record its origins.

    Its paths start from the manifest's folder. `scale` takes the place of `auto`, whose choice
    depends on the sweep's `require`. With a `step`, the command gives the model at that step.
    """
    if not (testbed := manifest.origins.get(f"testbed {trial.testbed_hash}")):
        return None
    params = json.loads(trial.params)
    if params.get("scale") == "auto" and scale:
        params["scale"] = scale
    if trial.external:
        words = ["lacuna", "score", "--testbed", testbed.use, "--model", params["model"]]
    else:
        method = manifest.origin_of("method", trial)
        assert method
        words = ["lacuna", "run", "--testbed", testbed.use, "--method", method.use]
        of_sweep = {key: params.pop(key) for key in trial.sweep_keys(method)}
        if step:
            of_sweep["stop_after"] = step
        for key, value in of_sweep.items():
            words += [f"--{key.replace('_', '-')}", str(value)]
        words += _settings("", method, {k: v for k, v in params.items() if "." not in k})
    if localizer := manifest.origin_of("localizer", trial):
        of_localizer = {k.partition(".")[2]: v for k, v in params.items() if "." in k}
        words += ["--localizer", localizer.use, *_settings("localizer.", localizer, of_localizer)]
    scorers = {name: manifest.origins[f"scorer {name}"] for name in manifest.scorers}
    words += ["--scorers", ",".join(scorer.use for scorer in scorers.values())]
    for name, scorer in scorers.items():
        sized = testbed.scorers.get(name, {})  # these are always written out
        words += _settings(f"{name}.", scorer, manifest.scorers[name]["params"] | sized, sized)
    words += ["--field", trial.field, "--seed", str(trial.seed)]
    if trial.dtype != testbed.defaults["dtype"] and not trial.external:
        words += ["--dtype", trial.dtype]
    out = f"runs/{trial.trial_id}" + (f"-{step}" if step else "")
    return " ".join(map(_quoted, [*words, "--out", out]))


def _settings(
    prefix: str, origin: Origin, params: Mapping[str, Any], always: Container[str] = ()
) -> Iterator[str]:
    defaults = {key: value for key, value in origin.defaults.items() if key not in always}
    for key, value in params.items():
        # Under a preset, a value that equals the default may still be an override.
        if params.get("preset") or key not in defaults or value != defaults[key]:
            yield from ("--set", f"{prefix}{key}={as_yaml(value)}")


def _quoted(word: str) -> str:
    """Quote a word for a POSIX shell, in a way that a CSV file leaves as it is.

    Double quotes would be doubled there, and text that a spreadsheet could take for a formula
    after a separator would get a `'` before it.
    """
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    return "'" + re.sub(r"(?<=[;\t\r\n])", "''", word.replace("'", r"'\''")) + "'"
