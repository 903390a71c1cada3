"""The command `lacuna clean`, which alone deletes the weights that an earlier command kept."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from orchestrator.planning.hardware import format_bytes
from orchestrator.progress.console import make_console, make_table, printable

if TYPE_CHECKING:
    from orchestrator.results.records import RunManifest
    from orchestrator.storage.run_folder import RunFolder


def clean(
    folder: Annotated[str, Argument(metavar="DIR", help="A run folder, or s3://...")],
    everything: Annotated[bool, Option("--all", help="Remove all kept weights.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Show the kept weights that neither passed nor are on a front, and offer to remove them."""
    from orchestrator.storage import folders
    from orchestrator.storage.run_folder import RunFolder

    stored = RunFolder(folder)
    stored.read_manifest()  # refuse another folder before a lock file is made in it
    with stored.lock():
        manifest = stored.read_manifest()
        reasons = _removable(stored, manifest, everything)
        if not reasons:
            return print("There are no weights to remove.")
        places = {trial_id: stored.weights(manifest, trial_id) for trial_id in reasons}
        sizes = {trial_id: folders.size(place) for trial_id, place in places.items()}
        methods = {trial.trial_id: trial.method for trial in manifest.trials}
        rows = [
            [printable(i), printable(methods.get(i, "")), reason, format_bytes(sizes[i])]
            for i, reason in reasons.items()
        ]
        head = ["trial", "method", "why", "size"]
        make_console().print(make_table("Weights to remove", head, rows, left=3))
        total = format_bytes(sum(sizes.values()))
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Remove {total}?"))):
            return print(f"Nothing was removed. With --yes, this frees {total}.")
        for place in places.values():
            folders.drop(place)
        print(f"Removed {total}. The results stay.")


def _removable(stored: "RunFolder", manifest: "RunManifest", everything: bool) -> dict[str, str]:
    """Map each trial whose weights may go to the reason. A folder without a record stays."""
    from orchestrator.results.pareto import CONFIGURATION, worth_keeping
    from orchestrator.results.tables import results_table

    records = stored.records(manifest)
    reasons = dict.fromkeys(stored.record_files(), "no longer asked for")
    reasons |= {trial.trial_id: "" for trial in manifest.trials}
    # A seed that has yet to end may still bring its configuration onto the front.
    settings = {t.trial_id: [getattr(t, key) for key in CONFIGURATION] for t in manifest.trials}
    undecided = [settings[trial_id] for trial_id in settings if trial_id not in records]
    results = results_table(manifest, records)
    for row, wanted in zip(results.itertuples(), worth_keeping(results), strict=True):
        if manifest.command == "run" or wanted or settings[row.trial_id] in undecided:
            reasons[row.trial_id] = "--all" if everything else ""
        else:
            reasons[row.trial_id] = "off the front" if row.feasible else "infeasible"
    return {i: reasons[i] for i in sorted(stored.kept(manifest)) if reasons.get(i)}
