"""Reads YAML as people write it: any Unicode encoding, `1e-4` as a number, no repeated keys.

The rest is YAML 1.1 as PyYAML reads it, in which `yes` and `off` are booleans.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import yaml

from lacuna.common.errors import InputError

MOST_BYTES = 1 << 20
MOST_VALUES = 25_000
MOST_LEVELS = 32
_LONGEST_NUMBER = 100
_TOO_DEEP = f"nested deeper than the limit of {MOST_LEVELS} levels"
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        characters = 0
        for count, each in enumerate(_written_out(node), 1):
            if isinstance(each, yaml.MappingNode):
                _check_keys(each)
            elif isinstance(each, yaml.ScalarNode):
                characters += len(each.value)
            if count > MOST_VALUES or characters > MOST_BYTES:
                limits = f"{MOST_VALUES:,} keys and values, or of {MOST_BYTES >> 20} MB"
                _refuse(f"past the limit of {limits}, with aliases written out", each)
        return super().construct_document(node)

    def construct_yaml_str(self, node: Any) -> str:
        # JSON writes an emoji as a pair of surrogates, which this joins.
        encoded = str(self.construct_scalar(node)).encode("utf-16", "surrogatepass")
        text = encoded.decode("utf-16", "surrogatepass")
        if broken := re.search("[\0\ud800-\udfff]", text):
            _refuse(f"the text holds {broken[0]!a}, which is no character", node)
        return text

    def construct_yaml_int(self, node: Any) -> int:
        if len(digits := str(self.construct_scalar(node))) > _LONGEST_NUMBER:
            _refuse(f"a number has more than {_LONGEST_NUMBER} digits", node)
        # YAML 1.1 reads 010 as octal 8.
        return int(digits) if digits.isdecimal() else super().construct_yaml_int(node)


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_yaml_int)
_Loader.add_constructor(f"{_TAG}str", _Loader.construct_yaml_str)
_Loader.add_constructor(f"{_TAG}timestamp", _Loader.construct_yaml_str)
_EXPONENT = re.compile(r"^[-+]?(\d++\.?\d*+|\.\d++)[eE][-+]?\d+$")
_Loader.add_implicit_resolver(f"{_TAG}float", _EXPONENT, "-+.0123456789")


def _refuse(problem: str, node: yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _written_out(node: yaml.Node, above: tuple[yaml.Node, ...] = ()) -> Iterator[yaml.Node]:
    """Yield a node and all below it, and those of an anchor again for each of its aliases."""
    if node in above:
        _refuse("an alias stands within its own anchor", node)
    if len(above) == MOST_LEVELS:
        _refuse(_TOO_DEEP, node)
    yield node
    if isinstance(node, yaml.CollectionNode):
        for child in chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value:
            yield from _written_out(child, (*above, node))


def _check_keys(mapping: yaml.MappingNode) -> None:
    first: dict[str, yaml.Node] = {}
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in first:
                line = first[key.value].start_mark.line + 1
                _refuse(f"key {key.value!r} is repeated (first on line {line})", key)
            first[key.value] = key


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML text. Errors name `source` and the line."""
    if len(text) > MOST_BYTES:
        raise InputError(f"{source}: larger than the limit of {MOST_BYTES >> 20} MB")
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        raise InputError(f"{source}: {_TOO_DEEP}") from None
    except (LookupError, OverflowError, ValueError) as error:  # as for `!!int x` or a wrong escape
        raise InputError(f"{source}: a value cannot be read: {error}") from None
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
    if value.isprintable():
        for text in (value, "'" + value.replace("'", "''") + "'"):
            with suppress(InputError):
                nested = f"{{{text}: [{text}]}}"  # a key and an item have stricter rules
                if parse_yaml(text, "") == value and parse_yaml(nested, "") == {value: [value]}:
                    return text
    return yaml.dump(value, default_style='"', width=MOST_BYTES, allow_unicode=True).strip()
