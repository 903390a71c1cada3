"""Writes docs/reference/ from the code. `make docs` runs this, and a test finds stale pages."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any, Literal, NamedTuple, get_args, get_origin

import docstring_parser
import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import lacuna
import orchestrator
from lacuna import LossMethod
from lacuna.common.iterables import group_by
from lacuna.common.yaml_files import as_yaml
from lacuna.methods.localizers.ranking import Ranking
from lacuna.plugins.plugin import BUILT_IN
from lacuna.plugins.scale import Scaled
from lacuna.scorers import SCORERS
from orchestrator.cli.commands import app
from orchestrator.config.sweep_file import SweepFile
from orchestrator.results.columns import GROUPS, describe
from orchestrator.results.records import TrialInfo

_NOTICE = "<!-- docs/references.py writes this page from the code. -->"
_OUTCOME = {
    "scale": "The share of the weight change that was kept. Where `params` says `auto`, it is the "
    "one that was chosen.",
    "seconds": "The trial's wall time, with its scoring.",
    "status": "It is `done`, `failed`, `pruned` by early stopping, or `diverged` when a loss, "
    "gradient or weight was not finite.",
    "error": "Why the trial is not `done`.",
    "verdict": "It is `leaks`, `hidden`, `no_trace` or `inconclusive`, or null unless `done`.",
    "passed": "Whether the verdict is `no_trace` under the present protocol, and each of `retain`, "
    "`bystanders`, `documents`, `behaviour` and `utility` that was measured is at least 0.9. "
    "`recited_more` must not be above 0.",
    "protocol": "The version of the audit that gave the verdict.",
    "evidence": "The finding that decided the verdict, the damage, and the next step.",
    "threat_model": "What the attacker holds for whom the verdict speaks.",
    "loss": "The method's loss on its last batch.",
    "conflict_rate": "How often the corpus that a method generated contradicts itself.",
    "why_null": "JSON with the reason for each null that a scorer explains.",
    "feasible": "Whether the trial is `done` and meets `require`. A null meets no bound that "
    "the sweep file gives.",
    "on_front": "Whether the trial's configuration is on its front.",
}
_ATTACK_FIGURES = ("resurfacing", "leaking", "control", "utility")
_SHARED_BASES = {"method": (LossMethod, "loss method"), "localizer": (Ranking, "ranking localizer")}
_LEFT_TO_THE_SOURCE = {
    "Answers": "batch rivals states lengths hits",
    "Attack": "attempt",
    "AuditCallback": "on_train_begin",
    "AuditResult": "of gate record threat_model",
    "Exam": "located rerun fresh history requests retrained exposed forgotten is_forgotten "
    "relative_recall hits",
    "Example": "rival pad ignored of_text within inputs",
    "Job": "prompt corpora keep_corpus text_start end_of_turn cache documents",
    "LossMethod": "where forget_passages forgetting retaining recipe",
    "Method": "default_localizer retrains reads_reference holds_gradients",
    "Recipe": "lr_at betas epsilon warmup_from_zero cooldown cosine_to",
    "Row": "frame choices aliases spans after",
    "Score": "tries failure diverged",
    "Scorer": "has_null attacker teaches_values for_requests reads_localizer output_paths "
    "further_inputs lacks training stream",
    "Term": "where block collate micro_batch gradient",
    "TrainingState": "steps tensors of_hook",
    "TrainingStep": "streamed_loss",
    "Weights": "of map",
}
"""The documented members that serve the built-in classes, and that a plugin seldom needs."""


class Entry(NamedTuple):
    """One key, flag, argument or member."""

    name: str
    default: str
    meaning: str


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    return "\n".join([line(heads), "|" + "---|" * len(heads), *map(line, rows)])


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading[0].lower()}{heading[1:]}](#{anchor})"


def _table(head: str, entries: Iterable[Entry]) -> str:
    rows = ((f"`{name}`", default, meaning) for name, default, meaning in entries)
    return table([head, "Default", "Meaning"], rows)


def _list(entries: Iterable[Entry]) -> str:
    """Write what belongs to one command or class, with each default in parentheses."""
    lines = []
    for name, default, meaning in entries:
        if not meaning:
            raise ValueError(f"`{name}` has no description.")
        lines.append(f"- `{name}`{f' ({default})' if default else ''}: {_line(meaning)}")
    return "\n".join(lines)


def _line(text: str | None) -> str:
    return " ".join((text or "").split())


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Every command also takes `--help`, and `--verbose` or `-v`, which prints its log. "
        "[Sweeps](../sweeps.md#running) explains the exit codes. Defaults are in parentheses, "
        f"or else in the table of {_link('Shared flags')}."
    )
    found = dict(_commands("lacuna", typer.main.get_command(app)))
    arguments = {
        name: [_argument(param) for param in command.params if param.name != "verbose"]
        for name, command in found.items()
    }
    shared = _shared_flags(entry for entries in arguments.values() for entry in entries)
    for name, entries in arguments.items():
        own, others = [], []
        for entry in entries:
            usual = shared.get(entry.name)
            if usual and usual.meaning == entry.meaning:
                note = "" if entry.default == usual.default else f" ({entry.default or 'none'})"
                others.append(f"`{entry.name.split()[0]}`{note}")
            else:
                own.append(entry)
        yield from (f"## {name}", found[name].help, _list(own))
        if others:
            yield f"[Shared flags](#shared-flags): {', '.join(others)}."
    yield from ("## Shared flags", _table("Flag", sorted(shared.values())))


def _commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    for own, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {own}", inner)
    if not hasattr(command, "commands"):
        yield name, command


def _argument(param: Any) -> Entry:
    meaning, _, default = (param.help or "").partition("[default: ")
    flags = [flag for flag in param.opts if flag.startswith("-")]
    usage = " ".join(filter(None, [", ".join(flags), param.metavar])) or param.name.upper()
    if param.default is not None and param.default is not False:
        default = f"`{param.default}`"
    return Entry(usage, "required" if param.required else default.rstrip("]"), meaning.strip())


def _shared_flags(entries: Iterable[Entry]) -> dict[str, Entry]:
    """Return the flags that mean the same in most of their commands, with their usual defaults."""
    shared = {}
    for flag, uses in group_by(entries, lambda entry: entry.name.split()[0]).items():
        name, meaning = mode((use.name, use.meaning) for use in uses)
        defaults = [use.default for use in uses if (use.name, use.meaning) == (name, meaning)]
        if flag.startswith("-") and len(defaults) > len(uses) / 2 and len(defaults) > 1:
            optional = [default for default in defaults if default != "required"]
            shared[name] = Entry(name, mode(optional or defaults), meaning)
    return shared


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in () if get_origin(annotation) is Literal else get_args(annotation):
        yield from _within(inner)


def _description(cls: type, name: str) -> str:
    """Return a field's description, which a class that changes the default may leave to a base."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in cls.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def _key(cls: type[BaseModel], name: str) -> Entry:
    field = cls.model_fields[name]
    default = field.get_default(call_default_factory=True)
    items = default if isinstance(default, list) else []
    default = [getattr(item, "use", item) for item in items] or default
    plain = default is not None and not isinstance(default, BaseModel) and not field.is_required()
    text = f"`{as_yaml(to_jsonable_python(default))}`" if plain else ""
    literals = [a for a in _within(field.annotation) if get_origin(a) is Literal]
    choices = [value for each in literals for value in get_args(each)]
    meaning = _description(cls, name)
    if any(f"`{choice}`" not in meaning for choice in choices):
        meaning += f" It takes {_code(choices)}."
    return Entry(name, "required" if field.is_required() else text, meaning)


def _keys(cls: type[BaseModel]) -> list[Entry]:
    return [_key(cls, name) for name in cls.model_fields]


def _settings(entries: Iterable[Entry]) -> str:
    return _code(f"{entry.name}: {entry.default.strip('`') or 'null'}" for entry in entries)


class KeyWriter:
    """Describes the keys of one page, and refers to an earlier section for a key that it has."""

    def __init__(self, layout: Callable[[Sequence[Entry]], str]) -> None:
        self._layout = layout
        self._first: dict[tuple[str, bool, str], tuple[str, Entry]] = {}

    def write(self, heading: str, entries: Iterable[Entry]) -> Iterator[str]:
        own, earlier = [], {}
        for entry in entries:
            identity = (entry.name, entry.default == "required", entry.meaning)
            section, first = self._first.setdefault(identity, (heading, entry))
            if section == heading:
                own.append(entry)
            else:
                text = f"`{entry.name}`" if entry == first else _settings([entry])
                earlier.setdefault(section, []).append(text)
        if own:
            yield self._layout(own)
        if earlier:
            yield " ".join(f"As in {_link(s)}: {', '.join(keys)}." for s, keys in earlier.items())


def sweep_keys() -> Iterator[str]:
    yield "# Sweep keys"
    yield (
        "[Sweeps](../sweeps.md) has an example. A list of one item may be written as that item, "
        "and a mapping that has only `use` or `kind` as that key's value."
    )
    yield _table("Key", _keys(SweepFile))
    writer = KeyWriter(partial(_table, "Key"))
    for model, (first, *others) in _sections(SweepFile).items():
        yield f"## {first}"
        if others:
            yield f"These are also the keys of {_code(others)}."
        yield from writer.write(first, _keys(model))


def _sections(cls: type[BaseModel]) -> dict[type[BaseModel], list[str]]:
    """Map each model within `cls` to the paths of the keys that take it, the shortest first."""

    def walk(prefix: str, outer: type[BaseModel]) -> Iterator[tuple[str, type[BaseModel]]]:
        for name, field in outer.model_fields.items():
            classes = filter(inspect.isclass, _within(field.annotation))
            if model := next((each for each in classes if issubclass(each, BaseModel)), None):
                yield prefix + name, model
                yield from walk(f"{prefix}{name}.", model)

    models = dict(walk("", cls))
    paths = group_by(sorted(models, key=lambda path: path.count(".")), models.__getitem__)
    return {model: paths[model] for path, model in models.items() if path == paths[model][0]}


def parameters() -> Iterator[str]:
    yield "# Parameters"
    yield (
        "These are the `params` of [methods](methods.md), localizers and [scorers](metrics.md). "
        "One that has [no effect](plugins.md) under the others is put back to its default. "
        "Each is described once, with its default in parentheses. A class that changes the default "
        "shows it as `key: value`. *Space* is what `space: default` tries."
    )
    writer = KeyWriter(_list)
    yield from ("## Every method", *writer.write("Every method", _keys(Scaled)))
    for base, noun in _SHARED_BASES.values():
        yield from (f"## Every {noun}", *writer.write(f"Every {noun}", _keys(base)))
        yield from _starting_points(base)
    for kind, classes in BUILT_IN.items():
        yield f"## {kind.capitalize()}s"
        for name, cls in classes.items():
            yield f"### {name}"
            yield from _plugin(name, cls, writer, *_SHARED_BASES.get(kind, (None, "")))


def _plugin(name: str, cls: Any, writer: KeyWriter, base: Any, noun: str) -> Iterator[str]:
    """Describe a class by how it differs from `base`, if it derives from that."""
    summary = inspect.cleandoc(cls.__doc__).partition("\n")[0]
    entries = [entry for entry in _keys(cls) if entry.name != "preset"]
    derives = base and issubclass(cls, base)
    if derives:
        usual = {(entry.name, entry.meaning): entry for entry in _keys(base)}
        changed = [
            entry for entry in entries if usual.get((entry.name, entry.meaning), entry) != entry
        ]
        entries = [entry for entry in entries if (entry.name, entry.meaning) not in usual]
        summary += f" It is a [{noun}](#every-{noun.replace(' ', '-')})"
        summary += f" with {_settings(changed)}." if changed else "."
    yield summary
    yield from writer.write(name, entries)
    yield from _starting_points(cls, getattr(base, "space", None) if derives else None)


def _starting_points(cls: type, usual_space: Mapping[str, Any] | None = None) -> Iterator[str]:
    parts = []
    if presets := getattr(cls, "presets", None):
        parts.append(f"Presets: {_code(presets)}.")
    if (space := getattr(cls, "space", None)) and space != usual_space:
        parts.append(f"Space: `{as_yaml(dict(space))}`.")
    if parts:
        yield " ".join(parts)


class Metric(NamedTuple):
    """One result column that a scorer gives."""

    name: str
    scorer: str
    better: str | None
    meaning: str


def columns() -> Iterator[str]:
    yield "# Result columns"
    yield (
        "These are the columns of `results.parquet`. A figure that does not exist is null, and "
        "never 0. Parentheses say what is better: higher, lower or 0.5. "
        "[Metrics](metrics.md) has the exact definitions."
    )
    about = {name: field.description for name, field in TrialInfo.model_fields.items()} | _OUTCOME
    yield from (
        "## The trial",
        table(["Column", "Meaning"], ((f"`{k}`", v) for k, v in about.items())),
    )
    sources = {"resurfacing": ("any attack", "lower")} | {
        name: (f"`{scorer}`", "0.5" if better == "chance" else better)
        for scorer, cls in SCORERS.items()
        for name, better in cls.model_construct().columns().items()
    }
    metrics = (Metric(name, *source, describe(name).meaning) for name, source in sources.items())
    groups = group_by(metrics, lambda metric: describe(metric.name).group)
    for group in (group for group in GROUPS if group in groups):
        yield f"## {group}"
        common = [metric for metric in groups[group] if _is_of_every_attack(metric)]
        if common:
            yield from _attack_columns(common)
        yield from _metrics([metric for metric in groups[group] if metric not in common])


def _is_of_every_attack(metric: Metric) -> bool:
    return any(metric.meaning == describe(f"any_{end}").meaning for end in _ATTACK_FIGURES)


def _attack_columns(metrics: Sequence[Metric]) -> Iterator[str]:
    """Describe the columns that every attack has once, and list the names that they start with."""
    attacks: dict[str, list[str]] = {}
    patterns = {}
    for metric in metrics:
        attack, _, figure = metric.name.rpartition("_")
        attacks.setdefault(attack, []).append(figure)
        patterns[figure] = metric._replace(name=f"ATTACK_{figure}")
    yield table(["Column", "Meaning"], ((_names([m]), m.meaning) for m in patterns.values()))
    sentences = ["`ATTACK` is the name of a scorer, or that name and one of the scorer's variants."]
    for figures, names in group_by(attacks, lambda attack: tuple(attacks[attack])).items():
        lacking = [f"ATTACK_{figure}" for figure in patterns if figure not in figures]
        which = f"all but {_code(lacking)}" if lacking else "all of the columns"
        sentences.append(f"These have {which}: {_code(names)}.")
    yield " ".join(sentences)


def _names(metrics: Iterable[Metric]) -> str:
    return "; ".join(
        _code(metric.name for metric in alike) + (f" ({better})" if better else "")
        for better, alike in group_by(metrics, lambda metric: metric.better).items()
    )


def _metrics(metrics: Sequence[Metric]) -> Iterator[str]:
    """Write a row for each scorer and meaning. What all rows share goes before the table."""
    alike = group_by(metrics, lambda metric: (metric.scorer, metric.meaning))
    cells = {
        "Columns": [_names(each) for each in alike.values()],
        "Scorer": [scorer for scorer, _ in alike],
        "Meaning": [meaning for _, meaning in alike],
    }
    if len(set(cells["Scorer"])) == 1:
        yield f"The scorer is {cells.pop('Scorer')[0]}."
    if len(set(cells["Meaning"])) == 1:
        yield cells.pop("Meaning")[0]
    yield table(list(cells), zip(*cells.values(), strict=True))


def python_api() -> Iterator[str]:
    yield "# Python API"
    yield (
        "[From Python](../python.md) and [plugins](plugins.md) show these names in use. `help()` "
        "adds details, types and examples, and the source has the members that few plugins need."
    )
    for package in (orchestrator, lacuna):
        yield f"## {package.__name__}"
        for name in package.__all__:
            public = getattr(package, name)
            yield f"### {name}"
            yield from _class(public) if inspect.isclass(public) else _function(public)


def _parse(documented: Any) -> docstring_parser.Docstring:
    """Parse a docstring. That of a class gains the docstrings of its attributes as parameters."""
    return docstring_parser.parse_from_object(documented, docstring_parser.DocstringStyle.GOOGLE)


def _signature(function: Any) -> str:
    """Return the parameters of a function or method with their defaults, and without types."""
    parameters = inspect.signature(function).parameters.values()
    kept = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(kept))


def _arguments(doc: docstring_parser.Docstring, kind: str) -> list[Entry]:
    params = (each for each in doc.params if each.args[0] == kind)
    return [Entry(each.arg_name, "", each.description or "") for each in params]


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) ", _line(text))[0]


def _function(function: Any) -> Iterator[str]:
    doc = _parse(function)
    yield f"`{function.__name__}{_signature(function)}`"
    yield from (_line(doc.description), _list(_arguments(doc, "param")))
    if doc.returns:
        yield f"**Returns:** {_line(doc.returns.description)}"
    for error in doc.raises:
        yield f"**Raises** `{error.type_name}`: {_line(error.description)}"


def _class(cls: type) -> Iterator[str]:
    """Describe a class, and each member that plugins use by its first sentence."""
    doc = _parse(cls)
    bases = [base.__name__ for base in cls.__bases__ if _is_known(base)]
    arguments = _arguments(doc, "param")
    about = doc.description if arguments else doc.short_description  # members tell the rest
    yield _line(about) + (f" It extends {_code(bases)}." if bases else "")
    if cls in (lacuna.Example, lacuna.Row, lacuna.Score, lacuna.Term):  # a plugin makes these
        required = (p for p in inspect.signature(cls).parameters.values() if p.default is p.empty)
        yield f"`{cls.__name__}({', '.join(each.name for each in required)}, ...)`"
    members = {each.name: each for each in _methods(cls)}
    if cls is LossMethod:
        yield "It has [these fields](parameters.md#every-loss-method)."
    else:
        fields = _arguments(doc, "attribute")
        members = {
            e.name: e._replace(name=e.name + _default(cls, e.name)) for e in fields
        } | members
    members = {name.partition("(")[0]: entry for name, entry in members.items()}
    for name in _LEFT_TO_THE_SOURCE.get(cls.__name__, "").split():
        members.pop(name, None)
    shown = (
        Entry(f"{cls.__name__}.{name}", "", _first_sentence(meaning))
        for name, _, meaning in members.values()
        if not name.startswith("_")
    )
    yield _list([*arguments, *shown])


def _is_known(base: type) -> bool:
    """Return whether a reader can look this base class up, here or in another library."""
    ours = base.__module__.partition(".")[0] == "lacuna"
    return base.__name__ in lacuna.__all__ if ours else base is not object


def _default(cls: Any, name: str) -> str:
    """Return `=VALUE` for an attribute whose default is a plain value."""
    field = getattr(cls, "model_fields", {}).get(name)
    value = field.default if field else getattr(cls, name, dataclasses.MISSING)
    return f"={value!r}" if isinstance(value, int | float | str | tuple | None) else ""


def _methods(cls: type) -> Iterator[Entry]:
    """Yield the methods and properties to which the class itself gives a docstring."""
    for name in vars(cls):
        member = getattr(cls, name, None)
        is_code = inspect.isroutine(member) or isinstance(member, property)
        is_field = name in inspect.get_annotations(cls)
        if is_code and member.__doc__ and not is_field and not name.startswith("_"):
            call = _signature(member) if callable(member) else ""
            yield Entry(name + call, "", member.__doc__)


def _text(blocks: Iterable[str]) -> str:
    return "\n\n".join([_NOTICE, *filter(None, blocks)]) + "\n"


def pages() -> dict[Path, str]:
    folder = Path(__file__).with_name("reference")
    return {
        folder / f"{page.__name__.replace('_', '-')}.md": _text(page())
        for page in (commands, sweep_keys, parameters, columns, python_api)
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")
