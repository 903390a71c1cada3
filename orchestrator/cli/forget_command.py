"""The command `lacuna forget`."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lacuna.common.cache import temporary_cache
from lacuna.common.errors import WorkError
from lacuna.common.files import private_files, user_path
from lacuna.common.parallel import ParallelConfig
from orchestrator.cli import options
from orchestrator.cli.audit_command import print_verdict
from orchestrator.cli.flags import FlagSource
from orchestrator.progress.console import print_note, printable

if TYPE_CHECKING:
    from lacuna.auditing.result import AuditResult
    from orchestrator.forgetting.stages import Request

_MODEL = "The model to delete people from, or the output of an earlier call."
_BASE = "The model that it was fine-tuned from. Retraining that is tried first."
_BUDGET = "The most trials of methods that need no base model."
_DRY_RUN = "Say what the files hold and what the work will cost."


def forget(
    model: Annotated[str, Option(metavar="DIR", help=_MODEL)],
    corpus: Annotated[str, options.CORPUS],
    records: Annotated[str, options.RECORDS],
    forget: Annotated[str, options.FORGET],
    out: Annotated[str, Option(metavar="DIR", help="A new folder for the model and its evidence.")],
    base: Annotated[str | None, Option(metavar="DIR", help=_BASE)] = None,
    columns: options.Columns = None,
    text: Annotated[str | None, Option(metavar="FILE", help="Text that measures utility.")] = None,
    budget: Annotated[int, Option(metavar="N", min=0, max=60, help=_BUDGET)] = 9,
    seed: options.Seed = 0,
    ranks: options.Ranks = 1,
    zero: options.Zero = 0,
    address: options.Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help=_DRY_RUN)] = False,
    show_secrets: options.ShowSecrets = False,
    as_json: options.Json = False,
) -> None:
    """Delete people from a model, and write the result only if it passes the audit."""
    source = FlagSource("lacuna forget")
    layout = ParallelConfig.parse({"ranks": ranks} | ({"zero": zero} if zero else {}), source)
    keys: dict[str, Any] = {"before": model, "base": base, "corpus": corpus, "records": records}
    keys |= {"forget": forget, "text": text}
    keys["columns"] = columns and options.listed(columns, "--columns")
    from lacuna.auditing.result import claimed
    from orchestrator.forgetting.output import carry_out
    from orchestrator.forgetting.stages import Request

    inputs = {key: value for key, value in keys.items() if value is not None}
    request = Request(inputs, user_path(out), budget, seed, layout, address, show_secrets, source)
    request.check()
    with private_files(), temporary_cache():
        if dry_run:
            print(printable("\n".join(_costs(request))))
            return
        with claimed(request.out, "--out"):
            with redirect_stdout(sys.stderr):
                result = carry_out(request, print_note)
            if as_json:
                print(json.dumps(result.record, indent=2))
            else:
                print_verdict(result)
            if not result.passed:  # the folder stays open to a call with a larger budget
                raise WorkError(_miss(result, request))
    print(printable(f"In {out}: model/, report.html, result.json, requests.json"), file=sys.stderr)


def _miss(result: "AuditResult", request: "Request") -> str:
    advice = "try another --seed" if "base" in request.inputs else "give --base"
    nearest = f"The nearest was {result.record['method']['name']}, which got {result.verdict}"
    evidence = f"see {request.out / 'report.html'}"
    return f"no model passed, so none was written. {nearest}; {evidence}. To go on, {advice}"


def _costs(request: "Request") -> Iterator[str]:
    from orchestrator.cli.dry_run import dry_run
    from orchestrator.planning.training_time import training_time

    for stage in request.stages(print_note):
        yield from dry_run(stage, request.folder_of(stage), request.address)
        yield f"    {training_time(stage)}"
    yield "If retraining passes, nothing else runs. A tuned method that passes runs once more."
