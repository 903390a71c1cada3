"""The commands that run a sweep, and those that watch or stop one that is running."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from lacuna.common.errors import InputError, WorkError
from orchestrator.cli import options
from orchestrator.cli.flags import read_assignments
from orchestrator.progress.console import json_or_text, make_console, print_note, printable

if TYPE_CHECKING:
    from orchestrator.storage.activity import Activity
    from orchestrator.storage.run_folder import RunFolder

_OUT_HELP = "The run folder, or s3://... [default: runs/NAME]"
_SET_HELP = "Changes a key of the file, such as seeds=[0] or methods.npo.params.steps=5."
_DRY_HELP = "Check the file, count the trials left, and estimate time and memory."
_Out = Annotated[str | None, Option(metavar="DIR", help=_OUT_HELP)]


def demo(out: _Out = None) -> None:
    """Run the shipped sweep on the embedded testbeds."""
    from orchestrator.planning.planner import plan_sweep
    from orchestrator.running import run_plan

    plan = plan_sweep(Path(__file__).parents[1] / "demo.yaml")
    _require_a_result(run_plan(plan, out or plan.default_folder, views=True))


def sweep(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A sweep file, or a run folder for its own copy.")
    ],
    out: _Out = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help=_SET_HELP)
    ] = None,
    max_trials: Annotated[
        int | None, Option(metavar="N", min=1, help="Start only so many, each method in turn.")
    ] = None,
    address: options.Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help=_DRY_HELP)] = False,
    show_secrets: options.ShowSecrets = False,
    as_json: options.Json = False,
) -> None:
    """Run or resume a sweep."""
    from orchestrator.config.overrides import read_sweep

    if file.is_dir():
        out, file = out or str(file), _stored_sweep_file(file)
    read_sweep(file, overrides := read_assignments(assignments or []))  # before PyTorch is loaded
    with json_or_text(as_json) as record:
        from orchestrator.planning.planner import plan_sweep

        plan = plan_sweep(file, overrides, show_secrets=show_secrets)
        plan, folder = replace(plan, max_trials=max_trials), out or str(plan.default_folder)
        if dry_run:
            from orchestrator.cli.dry_run import dry_run as estimate

            for note in plan.warnings:
                print_note(note)
            lines, figures = estimate(plan, folder, address)
            print(printable("\n".join(lines)))
            return record.update(figures)
        from orchestrator.progress.status import status_record
        from orchestrator.running import run_plan
        from orchestrator.storage.run_folder import RunFolder

        results = run_plan(plan, folder, address)
        if as_json:
            record.update(status_record(RunFolder(folder).read_manifest(), results), folder=folder)
    _require_a_result(results)


def _require_a_result(results: Any) -> None:
    if not (results["status"] == "done").any():
        raise WorkError("no trial got to its end")


def _stored_sweep_file(folder: Path) -> Path:
    from orchestrator.storage.run_folder import RunFolder

    if not (name := RunFolder(folder).read_manifest().sweep_file):
        raise InputError(f"{folder}: an earlier release made it, which kept no sweep file")
    return folder / name


def status(folder: options.RunFolder, as_json: options.Json = False) -> None:
    """Show how far a run has come, the time left, and its current front."""
    from orchestrator.progress.status import activity_lines, status_record
    from orchestrator.progress.summary import print_summary
    from orchestrator.results.tables import results_table
    from orchestrator.storage.activity import Activity
    from orchestrator.storage.run_folder import RunFolder

    stored = RunFolder(folder)
    manifest, activity = stored.read_manifest(), Activity.read(stored)
    results = results_table(manifest, stored.records(manifest))
    if activity:  # it may be a second older than the records
        ended = set(results.loc[results["status"] != "failed", "trial_id"])
        activity.running = [trial for trial in activity.running if trial.trial_id not in ended]
    with json_or_text(as_json) as record:
        if as_json:
            return record.update(status_record(manifest, results, activity), folder=folder)
        running = [trial.trial_id for trial in activity.running] if activity else []
        lines = list(activity_lines(manifest, results, activity))
        print_summary(make_console(), manifest, results, running=running, activity=lines)


def cancel(
    folder: options.RunFolder,
    trials: Annotated[list[str], Argument(metavar="TRIAL...", help="Ids, or their first letters.")],
) -> None:
    """End some trials of a running sweep, which goes on with the others."""
    from orchestrator.results.records import trial_id_of

    stored, activity = _running_sweep(folder)
    manifest, running = stored.read_manifest(), {trial.trial_id for trial in activity.running}
    known = running | {trial.trial_id for trial in manifest.trials}
    ids, records = [trial_id_of(start, known) for start in trials], stored.records(manifest)
    for trial_id in set(ids) - running:
        if trial_id in records and (status := records[trial_id].last.status) != "failed":
            raise InputError(f"the trial {trial_id} has ended already, as {status}")
    for trial_id in ids:
        activity.request(stored, trial_id)
    print(f"The sweep will cancel {', '.join(ids)} within seconds.")


def drain(folder: options.RunFolder) -> None:
    """Let a sweep's running trials finish, and start no others."""
    from orchestrator.storage.activity import DRAIN

    stored, activity = _running_sweep(folder)
    activity.request(stored, DRAIN)
    print(f"The sweep will end once its running trials have. There are {len(activity.running)}.")


def _running_sweep(folder: str) -> tuple["RunFolder", "Activity"]:
    from orchestrator.storage.activity import Activity
    from orchestrator.storage.run_folder import RunFolder

    stored = RunFolder(folder)
    if stored.read_manifest().command != "sweep" or not (activity := Activity.read(stored)):
        raise InputError(f"{folder}: no sweep is running in this folder")
    return stored, activity
