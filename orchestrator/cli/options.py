"""Flags that several commands take."""

import re
from collections.abc import Callable, Collection
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Context, Option
from typer.core import TyperGroup

from lacuna.auditing import protocol
from lacuna.common.errors import InputError
from lacuna.common.files import user_path
from orchestrator.cli.flags import flag_of
from orchestrator.progress.log import log_to

_PATH_METAVARS = "DIR|FILE|RECIPE"
_BY_NAME = Parameter.KEYWORD_ONLY
_Command = Callable[..., None]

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
_DOCUMENT = "One document is a line, paragraph or file, separator:TEXT, or column:NAME."
_FILTER_FLAGS = {
    "corpus": ("FILE", "The training data: text, chats, or prompts and completions."),
    "records": ("FILE", "A table of the people in it, with their personal values."),
    "forget": ("FILE", "The names or ids of those to forget, one to a line."),
    "columns": ("A,B", "The records' personal values. [default: all columns]"),
    "name_columns": ("A,B", "The records' columns of a name, with the surname last."),
    "id_column": ("A", "The records' column of ids."),
    "document": ("UNIT", _DOCUMENT),
    "add": ("FILE", "Further rows to leave out, as in left_out.csv."),
    "restore": ("FILE", "Rows of left_out.csv to keep."),
    "earlier": ("DIR", "An output of `lacuna forget`, whose people go too."),
}
_TARGET_FLAGS = _FILTER_FLAGS | {
    "probes": ("FILE", "Questions and answers, in place of a corpus."),
    "base": ("DIR", "The model that it was fine-tuned from. [default: an adapter's own]"),
    "keep_replies": ("FILE", "Prompts whose replies must stay, one to a line."),
    "reference": ("MODEL", "A model that never saw the secrets."),
    "tokenizer": ("MODEL", "The tokenizer, if --before has none."),
    "text": ("FILE", "Text on which to measure utility."),
    "template": ("TEXT", "The prompt, with {question}."),
    "tokenisation": ("K", "chat or apart."),
}
"""The metavar and the help of the flag for each key of a target."""
RunFolder = Annotated[str, Argument(metavar="DIR", help="A run folder, or s3://...")]
Address = Annotated[str | None, Option(metavar="A", help="The Ray cluster: auto, or HOST:PORT.")]
Ranks = Annotated[int, Option(metavar="N", help="Processes, each with a core or a GPU.")]
Zero = Annotated[int, Option(metavar="S", help="ZeRO stage, 0 to 3.")]
ShowSecrets = Annotated[
    bool, Option("--show-secrets", help="Store real people's names, values and replies.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def listed(text: str, flag: str) -> list[str]:
    """Split a flag's value at its commas, except those within the path of a FILE.py:CLASS."""
    parts = re.findall("[^,]*/[^:]*:[^,]*|[^,]+", text)
    if not (names := [part.strip() for part in parts if part.strip()]):
        raise InputError(f"{flag}: must not be empty")
    return names


def target_flags(*further: str, needs_corpus: bool = True) -> Callable[[_Command], _Command]:
    """Give a command a flag for each key of the filter, and for `further` keys of a target.

    They take the place of its argument `target`, which gets those that are given.
    """
    keys = (*_FILTER_FLAGS, *further)
    required = ("corpus", "records", "forget") if needs_corpus else ()

    def flag(key: str) -> Parameter:
        option = Option(metavar=_TARGET_FLAGS[key][0], help=_TARGET_FLAGS[key][1])
        default = Parameter.empty if key in required else None
        return Parameter(key, _BY_NAME, default=default, annotation=Annotated[str | None, option])

    def target(**texts: str | None) -> dict[str, Any]:
        return {key: _value(key, text) for key, text in texts.items() if text is not None}

    return flags_in_place_of("target", list(map(flag, keys)), target)


def flags_in_place_of(
    name: str, flags: Collection[Parameter], build: Callable[..., Any]
) -> Callable[[_Command], _Command]:
    """Give a command `flags` in place of its argument `name`, which `build` makes of them."""

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> None:
            value = build(**{flag.name: arguments.pop(flag.name) for flag in flags})
            command(**{name: value}, **arguments)

        parameters: list[Parameter] = []
        for own in signature(command).parameters.values():
            parameters += (p.replace(kind=_BY_NAME) for p in (flags if own.name == name else [own]))
        vars(with_flags)["__signature__"] = Signature(parameters)  # from which Typer reads flags
        with_flags.__annotations__ = {}  # Typer would evaluate that of the replaced argument
        return with_flags

    return decorate


def _value(key: str, text: str) -> str | list[str]:
    if not text:
        raise InputError(f"{flag_of(key)}: must not be empty")
    if key in ("columns", "name_columns"):
        return listed(text, flag_of(key))
    return text.replace("\\n", "\n") if key == "template" else text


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
