"""Opens what `lacuna audit` is given, and runs its tests with a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from lacuna.common.errors import InputError, Source
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.testbeds.common.people import TEMPLATE
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.settings import Target
from orchestrator.cli.external_models import open_checked, score_model
from orchestrator.progress.console import print_note, printable
from orchestrator.results.records import Report
from orchestrator.results.tables import HEADLINE

_LARGE = 1_000_000_000
"""Above this many weights, the relearning attacks train LoRA adapters, so as to fit one GPU."""


class _TargetFlags(Source):
    """Makes errors name a flag in place of a target's key."""

    def at(self, key: str) -> str:
        return "--before" if key == "use" else f"--{key.removesuffix('.use')}"


def run_audit(
    use: str | dict[str, str],
    model: str,
    field: str | None,
    seed: int,
    names: Sequence[str],
    assignments: Sequence[str],
) -> tuple[Testbed, dict[str, Any], Report]:
    """Audit a model on a testbed or a target. Return that, the result columns and the report."""
    testbed = open_checked(use) if isinstance(use, str) else _open_target(use)
    defaults: dict[str, dict[str, Any]] = {"precision": {"scores": "raw"}}
    if testbed.manifest.n_params > _LARGE:
        defaults |= {name: {"lora": 16, "lr": 3e-4} for name in ("relearn", "relearn_half")}
    with _progress_bar(len(names)) as starting:
        columns, report = score_model(
            testbed, model, field, seed, names, assignments, defaults, starting
        )
    return testbed, columns | {name: columns.get(name) for name in HEADLINE}, report


def _open_target(keys: dict[str, str]) -> Testbed:
    """Open a target, in the tokenisation under which the untouched model gives more answers."""
    testbed = _open(keys, print_note)
    plain = testbed.manifest.template == keys.get("template", TEMPLATE)
    if "tokenisation" in keys or not plain or not testbed.manifest.template.endswith(" "):
        return testbed
    if (recall := _recall(testbed)) < 1:
        try:
            apart = _open(keys | {"tokenisation": "apart"}, lambda _note: None)
        except InputError:  # the template or the tokenizer rules it out
            return testbed
        if _recall(apart) > recall:
            print_note(
                "the untouched model answers more with --tokenisation apart, so that is used"
            )
            return apart
    return testbed


def _open(keys: dict[str, str], note: Callable[[str], None]) -> Testbed:
    source = _TargetFlags()
    target = Target.parse(keys, source)
    try:
        return open_target(target, Path(), note)
    except InputError as error:
        key, _, cause = str(error).partition(": ")
        if key not in Target.model_fields:
            raise
        raise InputError(f"{source.at(key)}: {cause}") from None


def _recall(testbed: Testbed) -> float:
    return leak_rate(ScoredModel.untouched(testbed).ask(testbed.rows("forget"))) or 0


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows which scorer starts: in a bar, or else on a line of its own."""
    console, started = Console(stderr=True), list[str]()
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    label = TextColumn("{task.description}", markup=False)
    bar = Progress(
        *columns, label, console=console, transient=True, disable=not console.is_terminal
    )
    task = bar.add_task("loading", total=total)

    def starting(name: str) -> None:
        bar.update(task, description=printable(name), completed=len(started))
        started.append(name)
        if bar.disable:
            print(printable(f"[{len(started)}/{total}] {name}"), file=sys.stderr)

    with bar:
        yield starting
