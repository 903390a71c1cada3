"""The command `lacuna forget`."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lacuna.common.cache import temporary_cache
from lacuna.common.errors import InputError
from lacuna.common.files import private_files, user_path
from lacuna.common.parallel import ParallelConfig
from orchestrator.cli import options
from orchestrator.cli.audit_command import print_verdict, progress
from orchestrator.cli.flags import FlagSource
from orchestrator.progress.console import print_note, printable

if TYPE_CHECKING:
    from orchestrator.forgetting.steps import Deletion

_MODEL = "The model or adapter to delete people from, or the output of an earlier call."
_TRAIN = "Your own training, with {corpus} for the filtered corpus and {out} for the new model."
_LR = "Built-in training: the learning rate. [default: scaled to the model]"
_EPOCHS = "Built-in training: the epochs. [default: until it fits as before]"
_LORA = "Built-in training: train LoRA adapters of this rank, and merge them."
_ALPHA = "Built-in training: LoRA's alpha. [default: the rank]"
_ASSISTANT_ONLY = "The model was trained only on the assistant's turns of chats."
_DRY_RUN = "Say what the files hold and what the work will cost."


@options.target_flags("base", "keep_replies", "text")
def forget(
    model: Annotated[str, Option(metavar="DIR", help=_MODEL)],
    target: dict[str, Any],
    out: Annotated[str, Option(metavar="DIR", help="A new folder for the model and its evidence.")],
    train: Annotated[str | None, Option(metavar="COMMAND", help=_TRAIN)] = None,
    assistant_only: Annotated[bool, Option("--assistant-only", help=_ASSISTANT_ONLY)] = False,
    lr: Annotated[float | None, Option(metavar="X", help=_LR)] = None,
    epochs: Annotated[float | None, Option(metavar="N", help=_EPOCHS)] = None,
    lora: Annotated[int | None, Option(metavar="RANK", min=1, help=_LORA)] = None,
    lora_alpha: Annotated[int | None, Option(metavar="N", min=1, help=_ALPHA)] = None,
    seed: options.Seed = 0,
    ranks: options.Ranks = 1,
    zero: options.Zero = 0,
    address: options.Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help=_DRY_RUN)] = False,
    show_secrets: options.ShowSecrets = False,
    as_json: options.Json = False,
) -> None:
    """Train a model again without some people, and write it only if the audit allows."""
    inputs = target | {"before": model} | ({"assistant_only": True} if assistant_only else {})
    source = FlagSource("lacuna forget")
    # The built-in training is planned as a sweep of one trial.
    source.flags = {"testbeds[0]": "--model", "methods[0]": "--base"}
    source.flags |= {f"testbeds[0].{key}": f"--{key}" for key in ("ranks", "zero")}
    layout = ParallelConfig.parse({"ranks": ranks} | ({"zero": zero} if zero else {}), source)
    params = _params(lr, epochs, lora, lora_alpha)
    from orchestrator.forgetting.request import ForgetRequest

    request = ForgetRequest(
        inputs, user_path(out), train, params, seed, layout, address, show_secrets, source
    )
    request.check()
    from lacuna.distributed.ranks import alone
    from orchestrator.forgetting.output import OutputFolder
    from orchestrator.forgetting.steps import Deletion

    with private_files(), temporary_cache():
        if dry_run:
            print(printable("\n".join(_costs(Deletion(request, print_note), address))))
            return
        with OutputFolder.claimed(request.out) as folder, redirect_stdout(sys.stderr), alone():
            result = Deletion(request, print_note).carry_out(folder, progress)
    if as_json:
        print(json.dumps(result.record, indent=2))
    else:
        print_verdict(result)
    result.gate(f", so it was not written; see {request.out / 'report.html'}")
    files = "model/, report.html, result.json, left_out.csv, requests.json"
    print(printable(f"In {out}: {files}"), file=sys.stderr)


def _params(
    lr: float | None, epochs: float | None, lora: int | None, alpha: int | None
) -> dict[str, Any]:
    """Return the parameters of `retrain` that the flags stand for."""
    params: dict[str, Any] = {}
    for key, value in (("lr", lr), ("epochs", epochs)):
        if value is not None:
            if not 0 < value < float("inf"):
                raise InputError(f"--{key}: must be a number above 0, got {value}")
            params[key] = value
    if alpha and not lora:
        raise InputError("--lora-alpha: needs --lora")
    params |= {"fitted": None} if epochs else {}
    return params | ({"lora": lora, "lora_alpha": alpha or lora} if lora else {})


def _costs(deletion: "Deletion", address: str | None) -> Iterator[str]:
    from orchestrator.cli.dry_run import describe
    from orchestrator.forgetting.own_training import OwnTraining

    if isinstance(training := deletion.trainings[0], OwnTraining):
        yield f"The training will be: {training}"
        return
    yield from describe(training.plan, address)
    yield f"    {training.describe_time()}"
