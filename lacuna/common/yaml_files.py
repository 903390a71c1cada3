"""Reads YAML as people write it: any Unicode encoding, `1e-4` as a number, no repeated keys."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from lacuna.common.errors import InputError

MOST_BYTES = 1 << 20
MOST_VALUES = 25_000
MOST_LEVELS = 32
_LONGEST_NUMBER = 100


class _Size(NamedTuple):
    """The size of a node, with its aliases written out."""

    values: int
    characters: int
    levels: int


def _refuse(problem: str, mark: Any) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._sizes: dict[yaml.Node, _Size] = {}
        self._values = self._characters = self._level = self._deepest = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Compose a node, and refuse it as soon as the text passes a limit."""
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            if (node := super().compose_node(parent, index)) not in self._sizes:
                _refuse(f"the alias *{event.anchor} stands within its own anchor", event.start_mark)
            self._count(self._sizes[node], event.start_mark)
            return node
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(_Size(1, len(getattr(event, "value", "")), 1), event.start_mark)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        assert node
        self._sizes[node] = _Size(
            self._values - values, self._characters - characters, self._deepest - self._level
        )
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, size: _Size, mark: Any) -> None:
        self._values += size.values
        self._characters += size.characters
        self._deepest = max(self._deepest, self._level + size.levels)
        if self._deepest > MOST_LEVELS:
            _refuse(f"nested deeper than the limit of {MOST_LEVELS} levels", mark)
        if self._values > MOST_VALUES or self._characters > MOST_BYTES:
            limits = f"{MOST_VALUES:,} keys and values, or of {MOST_BYTES >> 20} MB"
            _refuse(f"past the limit of {limits}, with aliases written out", mark)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        if kind in ("int", "float") and len(node.value) > _LONGEST_NUMBER:
            _refuse(f"a number has more than {_LONGEST_NUMBER} digits", node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, ValueError):
            _refuse(f"this is no valid {kind}", node.start_mark)

    def construct_scalar(self, node: Any) -> Any:
        # JSON writes an emoji as a pair of surrogates, which this joins.
        encoded = str(super().construct_scalar(node)).encode("utf-16", "surrogatepass")
        text = encoded.decode("utf-16", "surrogatepass")
        if broken := re.search("[\0\ud800-\udfff]", text):
            _refuse(f"the text holds {broken[0]!a}, which is no character", node.start_mark)
        return text

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # Check now, because `<<` merges later add keys that may be overridden.
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in lines:
                first = f"first on line {lines[key.value]}"
                _refuse(f"key {key.value!r} is repeated ({first})", key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return node

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        # YAML 1.1 reads 010 as octal 8.
        return int(node.value) if node.value.isdecimal() else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)
_EXPONENT = re.compile(r"^[-+]?(\d++\.?\d*+|\.\d++)[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, "-+.0123456789")


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML text. Errors name `source` and the line."""
    if len(text) > MOST_BYTES:
        raise InputError(f"{source}: larger than the limit of {MOST_BYTES >> 20} MB")
    try:
        return yaml.load(text, _Loader)
    except (OverflowError, ValueError) as error:  # an escape beyond the last character
        raise InputError(f"{source}: {error}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, text = (f"line {mark.line + 1}: ", mark.buffer or "") if mark else ("", "")
        cause = ", ".join(filter(None, [error.context, error.problem]))
        if mark and text.startswith("\t", mark.pointer):
            cause = "YAML does not allow a tab here; use spaces"
        elif "\xa0" in text:
            cause += "; the text holds a non-breaking space, which YAML does not take for a space"
        raise InputError(f"{source}: {line}{cause}") from None
    except yaml.reader.ReaderError as error:
        cause = f"not UTF-8 text ({error.reason}); save the file as UTF-8"
        raise InputError(f"{source}: position {error.position}: {cause}") from None


def read_yaml(path: Path) -> Any:
    """Parse a YAML file, which must not be empty."""
    try:
        with path.open("rb") as file:
            data = parse_yaml(file.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if data is None:
        raise InputError(f"{path}: the file is empty")
    return data


def as_yaml(value: Any) -> str:
    """Write a JSON value on one line as `parse_yaml` reads it, with as few quotes as it can."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(k)}: {as_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    for text in (value, "'" + value.replace("'", "''") + "'") if value.isprintable() else ():
        with suppress(InputError):
            if (parse_yaml(text, ""), parse_yaml(f"{{{text}: [{text}]}}", "")) == (
                value,
                {value: [value]},
            ):
                return text
    return yaml.dump(value, default_style='"', width=MOST_BYTES, allow_unicode=True).strip()
