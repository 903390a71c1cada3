"""Writes the model card of an exported trial."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from lacuna.auditing.verdict import MEANINGS, headline
from lacuna.common.yaml_files import as_yaml
from orchestrator.progress.console import printable
from orchestrator.progress.labels import format_metric
from orchestrator.progress.summary import front_metrics
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.columns import describe
from orchestrator.results.selection import REPORTED_PEOPLE

_METADATA = "---\nlibrary_name: transformers\ntags: [unlearning, lacuna-sweep]\n---"


def model_card(data: ReportData, trial: pd.Series, measured: pd.Series) -> str:
    """Describe a trial's model. `measured` is the row of the run that made these very weights."""
    return "\n\n".join(_sections(data, trial, measured)) + "\n"


def _sections(data: ReportData, trial: pd.Series, measured: pd.Series) -> Iterator[str]:
    manifest, trial_id = data.manifest, trial["trial_id"]
    label, testbed, field = (_text(trial[key]) for key in ("label", "testbed", "field"))
    yield from (_METADATA, f"# {label} on {testbed}")
    people = "synthetic" if manifest.is_synthetic(data.trials[trial_id]) else "possibly real"
    yield (
        f"This is the model of the testbed {testbed}, with {trial['n_params']:,} weights, after "
        f"{label} has unlearned the field {field}. The people in it are {people}. It is the trial "
        f"`{trial_id}` of the sweep {_text(manifest.name)}, with seed {trial['seed']}."
    )
    yield f"## {headline(measured['verdict'], measured['passed'])}"
    yield MEANINGS[measured["verdict"]]
    yield f"{_text(measured['evidence'])} The audit followed protocol {measured['protocol']}."
    yield "## Figures"
    metrics = front_metrics(manifest)
    rows = ([_text(m), format_metric(measured[m], 3), describe(m).meaning] for m in metrics)
    yield _table(["Metric", "This model", "Meaning"], rows)
    if moved := [m for m in metrics if format_metric(measured[m], 3) != format_metric(trial[m], 3)]:
        then = ", ".join(f"{_text(m)} {format_metric(trial[m], 3)}" for m in moved)
        yield f"These weights were trained again. In the sweep, the trial had {then}."
    point = data.points[data.points["trial_ids"].str.contains(trial_id)].iloc[0]
    if point["chosen_on"] == REPORTED_PEOPLE:
        yield f"The settings were chosen on {REPORTED_PEOPLE}, so these figures are optimistic."
    yield "## Settings"
    settings = trial[["method", "localizer", "dtype"]].dropna().to_dict()
    settings |= json.loads(trial["params"]) | trial[["scale"]].dropna().to_dict()
    yield _table(["Key", "Value"], ([_text(k), _text(as_yaml(v))] for k, v in settings.items()))
    if command := data.command(trial_id):
        yield from ("## Command", "With Lacuna Sweep installed, run this in the model's folder:")
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", command))])
        yield f"{fence}sh\n{command}{'' if trial['external'] else ' --save'}\n{fence}"
        if needed := [path for path in manifest.paths if path in command]:
            files = _text(", ".join(needed))
            yield f"It needs these files, which are not part of this folder: {files}."
    if manifest.versions:
        yield f"The sweep ran on {', '.join(map(' '.join, manifest.versions.items()))}."


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def _text(text: object) -> str:
    """Escape a user's text, so that Markdown shows it as it is."""
    line = printable(text).replace("\n", " ")
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
