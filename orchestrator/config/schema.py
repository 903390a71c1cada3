"""JSON Schemas of the files that users write, by which editors complete and check them."""

from typing import Any, get_args

from lacuna.plugins.plugin import BUILT_IN, Kind
from lacuna.plugins.scale import Scaled
from lacuna.testbeds import embedded
from lacuna.testbeds.common.recipe import TestbedRecipe
from lacuna.testbeds.targets.short_names import SHORT_NAMES
from orchestrator.config.sweep_file import Automatic, SweepFile

Schema = dict[str, Any]

_DRAFT: Schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_BOOLEAN, _NUMBER = {"type": "boolean"}, {"type": "number"}
_LIST = {"type": "array", "minItems": 1}
_ENDS = {"type": "array", "items": _NUMBER, "minItems": 2, "maxItems": 2}
_AXIS = {
    "description": "The values that the sweep tries.",
    "type": "object",
    "properties": {"grid": _LIST, "choice": _LIST, "uniform": _ENDS, "log": _ENDS},
    "additionalProperties": False,
}
_ENTRIES: dict[Kind, str] = {"method": "MethodUse", "localizer": "SweptUse", "scorer": "Use"}


def sweep_schema() -> Schema:
    schema = _DRAFT | SweepFile.model_json_schema()
    definitions = schema["$defs"]
    definitions["Axis"] = _AXIS
    for kind, entry in _ENTRIES.items():
        definitions[entry]["allOf"] = [_params(kind, name, definitions) for name in BUILT_IN[kind]]
        _suggest(schema, entry, list(BUILT_IN[kind]))
    _suggest(schema, "TestbedUse", [*embedded(), *SHORT_NAMES])
    testbed = definitions["TestbedUse"]["properties"]
    for key in get_args(Automatic):
        _allow(testbed, key, {"const": "auto"})
    _allow(testbed, "auto", _BOOLEAN)
    for key in ("early_stop", "confirm"):
        _allow(definitions["Search"]["properties"], key, _BOOLEAN)
    return schema


def recipe_schema() -> Schema:
    schema = _DRAFT | TestbedRecipe.model_json_schema()
    del schema["required"]  # the name defaults to the file's
    for key in ("pretrain", "documents", "tune", "filter"):
        _allow(schema["properties"], key, _BOOLEAN)
    _allow(schema["properties"], "model", {"type": "string"})
    return schema


def _allow(properties: Schema, key: str, other: Schema) -> None:
    """Let a key take another form too."""
    own = properties[key]
    notes = {name: own.pop(name) for name in ("description", "default") if name in own}
    properties[key] = notes | {"anyOf": [own, other]}


def _params(kind: Kind, name: str, definitions: Schema) -> Schema:
    """Return the rule that gives a built-in class's entry that class's parameters."""
    cls = BUILT_IN[kind][name]
    params = cls.model_json_schema() | {"type": ["object", "null"]}
    definitions |= params.pop("$defs", {})
    params.pop("required", None)
    if presets := getattr(cls, "presets", None):
        params["properties"]["preset"]["examples"] = list(presets)
    if kind == "method":
        params["properties"] = Scaled.model_json_schema()["properties"] | params["properties"]
    if kind != "scorer":
        for key in params["properties"]:
            _allow(params["properties"], key, {"$ref": "#/$defs/Axis"})
    named = {"properties": {"use": {"const": name}}, "required": ["use"]}
    return {"if": named, "then": {"properties": {"params": params}}}


def _suggest(schema: Schema, entry: str, names: list[str]) -> None:
    """Offer `names` for an entry's `use`, and wherever a name alone may stand for that entry."""
    schema["$defs"][entry]["properties"]["use"]["examples"] = names
    reference = {"$ref": f"#/$defs/{entry}"}
    waiting: list[Any] = [schema]
    while waiting:
        node = waiting.pop()
        match node:
            case {"anyOf": [full, {"type": "string"} as short]}:
                if reference in full.get("anyOf", [full]):
                    short["examples"] = names
        children = node.values() if isinstance(node, dict) else node
        waiting += [child for child in children if isinstance(child, dict | list)]
