"""The command `lacuna export`, which makes a trial a Hugging Face folder with a model card."""

import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from lacuna.common.cache import scratch
from lacuna.common.errors import InputError, unknown
from lacuna.common.files import atomic, private_files, require_new, unused_name
from orchestrator.api import load_results
from orchestrator.cli import options
from orchestrator.cli.flags import flag_of
from orchestrator.progress.console import print_note, printable

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.reporting.report_data import ReportData

_TRIAL_HELP = "An id or its first letters, or a method's label for its compared settings."


def export(
    context: Context,
    folder: options.RunFolder,
    trial: Annotated[str, Argument(metavar="TRIAL", help=_TRIAL_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the model.")],
    testbed: Annotated[
        str | None, Option(metavar="NAME", help="Where a method has run on several, the one.")
    ] = None,
    ranks: options.Ranks = 1,
    zero: options.Zero = 0,
) -> None:
    """Write a trial's model with a model card. If its weights were not kept, it runs again."""
    require_new(out, "export")
    from orchestrator.reporting.model_card import model_card
    from orchestrator.reporting.reading import ReportRequest, copy_sources
    from orchestrator.storage import folders
    from orchestrator.storage.run_folder import RunFolder

    stored = RunFolder(folder)
    data = ReportRequest([stored], flag_of, out).data
    row = _chosen(data, trial, testbed)
    is_real = not data.manifest.is_synthetic(data.trials[row["trial_id"]])
    with private_files(is_real), atomic(out.resolve()) as draft, scratch() as temporary:
        weights, measured = stored.weights(data.manifest, row["trial_id"]), row
        if row["trial_id"] not in stored.kept(data.manifest):
            layout = [f"--ranks={ranks}", f"--zero={zero}"]
            words = [*_command(data, row, out), str(temporary), "--save", *layout]
            with chdir(stored.path):  # where its plugins are
                context.find_root().command.main(words, standalone_mode=False)
            measured = load_results(temporary).iloc[0]
            weights = str(temporary / "weights")
        with folders.reading(weights) as model:
            shutil.copytree(
                model, draft, ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copyfile
            )
        if (card := draft / "README.md").exists():  # it is the card of the model before unlearning
            card.rename(unused_name(draft / "README.before.md"))
        card.write_text(model_card(data, row, measured), "utf-8")
        copy_sources(stored, draft)
    if is_real and not measured["passed"]:
        print_note(
            "this model has not passed, and may give out real people's data; keep it private"
        )
    print(printable(f"In {out}: the model of trial {row['trial_id']}, and its card README.md"))


def _chosen(data: "ReportData", trial: str, testbed: str | None) -> "pd.Series":
    """Return the row of a trial, or of the first seed of a method's compared configuration."""
    from orchestrator.progress.labels import without_marks
    from orchestrator.reporting.against_baseline import BaselineComparison
    from orchestrator.results.records import trial_id_of

    labels = {label: without_marks(label) for label in data.labelled["label"]}
    if named := [label for label, plain in labels.items() if trial in (label, plain)]:
        table = BaselineComparison.of(data).table.dropna(subset="trial_ids")
        table = table[table["label"].isin(named)]
        own = table[table["testbed"] == testbed] if testbed else table
        if len(own) != 1:
            ran_on = ", ".join(table["testbed"]) or "none yet"
            raise InputError(f"--testbed: name one on which {trial} has a result: {ran_on}")
        trial = own["trial_ids"].item().split()[0]
    elif not any(trial_id.startswith(trial) for trial_id in data.trials):
        raise InputError(f"TRIAL: {unknown('id or method', trial, labels.values())}")
    rows = data.labelled[data.labelled["trial_id"] == trial_id_of(trial, data.trials)]
    if not len(rows) or (row := rows.iloc[0])["status"] != "done":
        raise InputError(f"the trial {trial} has not got to its end, so it has no model")
    if row["tuning"]:
        raise InputError(f"the trial {trial} only served to choose settings; name a reported one")
    return row


def _command(data: "ReportData", row: "pd.Series", out: Path) -> list[str]:
    """Return the words of the card's command up to `--out`, with absolute paths of the data."""
    from orchestrator.reporting.rerun_command import command_of
    from orchestrator.storage.paths import absolute_from, moved, moved_trial

    trial_id, places = row["trial_id"], absolute_from(out.resolve(), data.manifest.paths)
    trial = moved_trial(data.trials[trial_id], places)
    command = command_of(moved(data.manifest, places), trial, float(row["scale"]))
    if trial.external or not command:
        raise InputError(f"the weights of {trial_id} were not kept, and it cannot be run again")
    print_note(f"the weights of {trial_id} were not kept, so it runs again")
    return shlex.split(command)[1:-1]
