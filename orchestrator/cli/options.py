"""Flags that several commands take."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Context, Option
from typer.core import TyperGroup

from lacuna.auditing import protocol
from lacuna.common.errors import InputError
from lacuna.common.files import user_path
from orchestrator.progress.log import log_to

_PATH_METAVARS = "DIR|FILE|RECIPE"

Testbed = Annotated[
    str, Option(metavar="T", help="An embedded testbed's name, a folder, or a target's file.")
]
Field = Annotated[
    str | None, Option(metavar="F", help="The fact to forget. [default: email, or the only one]")
]
Seed = Annotated[
    int, Option(metavar="N", min=0, max=2**32 - 1, help="Decides the batches and the samples.")
]
DEFAULT_SCORERS, AUDIT_SCORERS = map(",".join, (protocol.DEFAULT_SCORERS, protocol.AUDIT_SCORERS))
Scorers = Annotated[str, Option(metavar="A,B", help="What to measure.")]
ScorerSettings = Annotated[
    list[str] | None, Option("--set", metavar="SCORER.KEY=VALUE", help="A scorer's parameter.")
]
Model = Annotated[
    str, Option(metavar="DIR", help="The unlearned model or peft adapter: a folder or a Hub id.")
]
CORPUS = Option(metavar="FILE", help="The training data: text, chats, or prompts and completions.")
RECORDS = Option(metavar="FILE", help="A table of the people in it, with their personal values.")
FORGET = Option(metavar="FILE", help="The names or ids of those to forget, one to a line.")
Columns = Annotated[
    str | None, Option(metavar="A,B", help="The records' personal values. [default: all columns]")
]
NameColumns = Annotated[
    str | None, Option(metavar="A,B", help="The records' columns of a name, with the surname last.")
]
IdColumn = Annotated[str | None, Option(metavar="A", help="The records' column of ids.")]
_DOCUMENT = "One document is a line, paragraph or file, separator:TEXT, or column:NAME."
Document = Annotated[str | None, Option(metavar="UNIT", help=_DOCUMENT)]
Add = Annotated[
    str | None, Option(metavar="FILE", help="Further rows to leave out, as in left_out.csv.")
]
Restore = Annotated[str | None, Option(metavar="FILE", help="Rows of left_out.csv to keep.")]
Earlier = Annotated[
    str | None, Option(metavar="DIR", help="An output of `lacuna forget`, whose people go too.")
]
KeepReplies = Annotated[
    str | None, Option(metavar="FILE", help="Prompts whose replies must stay, one to a line.")
]
_OF_THE_FILTER = ["corpus", "records", "forget", "columns", "name_columns", "id_column", "document"]
_OF_THE_FILTER += ["add", "restore", "earlier"]
Address = Annotated[str | None, Option(metavar="A", help="The Ray cluster: auto, or HOST:PORT.")]
Ranks = Annotated[int, Option(metavar="N", help="Processes, each with a core or a GPU.")]
Zero = Annotated[int, Option(metavar="S", help="ZeRO stage, 0 to 3.")]
ShowSecrets = Annotated[
    bool, Option("--show-secrets", help="Store real people's names, values and replies.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def listed(text: str, flag: str) -> list[str]:
    """Split a flag's value at its commas, except those within the path of a FILE.py:CLASS."""
    if not (
        names := list(filter(None, map(str.strip, re.findall("[^,]*/[^:]*:[^,]*|[^,]+", text))))
    ):
        raise InputError(f"{flag}: must not be empty")
    return names


def filter_flags(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a command's arguments that choose documents, as far as they are given."""
    flags = {key: arguments[key] for key in _OF_THE_FILTER if arguments[key] is not None}
    lists = (key for key in ("columns", "name_columns") if key in flags)
    return flags | {key: listed(flags[key], f"--{key.replace('_', '-')}") for key in lists}


def _show_log(context: Context, verbose: bool) -> None:
    if verbose:
        context.with_resource(log_to(None))


Verbose = Annotated[
    bool, Option("--verbose", "-v", callback=_show_log, expose_value=False, help="Show the log.")
]


class SharedFlags(TyperGroup):
    """Accepts the group's own flags after a command's name too, and expands `~` in paths."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for command in self.commands.values():
            for leaf in command.commands.values() if isinstance(command, TyperGroup) else [command]:
                for param in leaf.params:
                    if re.search(_PATH_METAVARS, param.metavar or ""):
                        param.callback = _with_home
                leaf.params += self.params


def _with_home(_context: Any, _param: Any, value: Any) -> Any:
    """Expand `~`, which a shell leaves as it is in quotes and in `--out=~/runs`."""
    if isinstance(value, list | tuple):
        return [_with_home(_context, _param, item) for item in value]
    return type(value)(user_path(value)) if str(value).startswith("~") else value
