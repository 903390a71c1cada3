"""The command `lacuna clean`, which removes kept weights and the copies of real people's data."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer
from typer import Argument, Option

from lacuna.common import cache
from lacuna.common.errors import InputError
from lacuna.common.files import claim, remove, user_path
from orchestrator.planning.hardware import format_bytes
from orchestrator.progress.console import make_console, make_table, print_note, printable
from orchestrator.storage import folders

if TYPE_CHECKING:
    from orchestrator.results.records import RunManifest
    from orchestrator.storage.run_folder import RunFolder

_ALL_HELP = "Remove all weights and checkpoints, the whole cache, and the secrets in the records."


class _Item(NamedTuple):
    name: str
    why: str
    size: int
    remove: Callable[[], None]


def _at(path: Path, why: str) -> _Item:
    return _Item(str(path), why, folders.size(path), partial(remove, path))


def clean(
    folder: Annotated[
        str | None,
        Argument(metavar="[DIR]", help="A run folder, s3://..., or an output of `lacuna forget`."),
    ] = None,
    everything: Annotated[bool, Option("--all", help=_ALL_HELP)] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Offer to remove real people's data from the cache, and a run's spare weights."""
    with ExitStack() as locks:
        items = list(_in_folder(folder, everything, locks)) if folder else []
        try:
            items += _in_cache(everything, locks)
        except InputError as error:
            if everything or not folder:
                raise
            print_note(f"{error}, so it is left as it is")
        if not items:
            return print("There is nothing to remove.")
        rows = [[printable(item.name), item.why, format_bytes(item.size)] for item in items]
        make_console().print(make_table("To remove", ["what", "why", "size"], rows, left=2))
        total = format_bytes(sum(item.size for item in items))
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Remove {total}?"))):
            return print(f"Nothing was removed. With --yes, this frees {total}.")
        for item in items:
            item.remove()
        print(f"Removed {total}. The results stay.")


def _in_cache(everything: bool, locks: ExitStack) -> list[_Item]:
    cache.remove_abandoned(cache.scratch_home())
    entries = [entry for entry in cache.entries() if everything or not cache.is_synthetic(entry)]
    if entries:
        locks.enter_context(cache.holding_cache(alone=True))
    return [_at(entry, "in the cache") for entry in entries]


def _in_folder(location: str, everything: bool, locks: ExitStack) -> Iterator[_Item]:
    """Yield what may go from a run folder, or from the output of an audit or of `lacuna forget`."""
    from lacuna.auditing.output.result import UNFINISHED
    from orchestrator.forgetting.output import LEDGER, TRAINING
    from orchestrator.storage import migrations

    path = user_path(location)
    if not any((path / name).exists() for name in (LEDGER, "result.json", UNFINISHED)):
        yield from _in_run_folder(location, everything, locks)
        return
    if (path / LEDGER).exists() and (work := path / TRAINING).exists():
        locks.enter_context(claim(path, f"{path}: another command is running in this folder"))
        yield _at(work, "a training that was cut off")
    for run in migrations.older_run_folders(path):
        yield from _in_run_folder(str(run), everything, locks)


def _in_run_folder(location: str, everything: bool, locks: ExitStack) -> Iterator[_Item]:
    from orchestrator.storage.run_folder import RunFolder
    from orchestrator.storage.stored_secrets import logs_with_secrets, records_with_secrets

    stored = RunFolder(location)
    stored.read_manifest()  # refuse another folder before a lock file is made in it
    locks.enter_context(stored.lock())
    stored.remove_drafts()
    manifest = stored.read_manifest()
    methods = {trial.trial_id: trial.method for trial in manifest.trials}
    for trial_id, reason in _removable(stored, manifest, everything).items():
        name = f"weights of {trial_id} {methods.get(trial_id, '')}"
        size = folders.size(stored.weights(manifest, trial_id))
        yield _Item(name, reason, size, partial(stored.drop_weights, manifest, trial_id))
    if not everything:
        return
    for place in stored.leftovers():
        yield _Item(place, "--all", folders.size(place), partial(folders.drop, place))
    if records_with_secrets(stored, manifest) or logs_with_secrets(stored, manifest):
        mask = partial(_mask, stored, manifest)
        yield _Item("secrets in the records, logs and tables", "--all", 0, mask)


def _mask(stored: "RunFolder", manifest: "RunManifest") -> None:
    from orchestrator.reporting.exports import export
    from orchestrator.reporting.report_data import ReportData
    from orchestrator.storage.stored_secrets import remove_secrets

    remove_secrets(stored, manifest)
    with stored.exporting() as path:
        export(path, ReportData.of(manifest, stored.records(manifest)))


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
