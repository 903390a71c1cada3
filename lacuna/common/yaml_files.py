"""Reads YAML as people write it: any Unicode encoding, `1e-4` as a number, no repeated keys."""

import re
from pathlib import Path
from typing import Any

import yaml

from lacuna.common.errors import InputError


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # Check now, because `<<` merges later add keys that may be overridden.
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in lines:
                raise yaml.MarkedYAMLError(
                    problem=f"key {key.value!r} is repeated (first on line {lines[key.value]})",
                    problem_mark=key.start_mark,
                )
            lines[key.value] = key.start_mark.line + 1
        return node

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        # YAML 1.1 reads 010 as octal 8.
        return int(node.value) if node.value.isdecimal() else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_EXPONENT = re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, "-+.0123456789")


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML text. Errors name `source` and the line."""
    try:
        return yaml.load(text, _Loader)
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
        data = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if data is None:
        raise InputError(f"{path}: the file is empty")
    return data
