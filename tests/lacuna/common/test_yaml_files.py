"""What a value in a sweep file means, and which files are refused."""

import pytest

from lacuna.common.errors import InputError
from lacuna.common.yaml_files import parse_yaml


def test_values_mean_what_they_meant_in_every_release():
    text = r'[1e-4, 010, yes, off, n, 2024-05-17, "\ud83d\ude00", {<<: {a: 1, b: 1}, b: 2}]'
    meant = [0.0001, 10, True, False, "n", "2024-05-17", "\U0001f600", {"a": 1, "b": 2}]
    assert parse_yaml(text, "a.yaml") == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<: {a: 1}\nlr: 1\nlr: 2", r"line 3: key 'lr' is repeated \(first on line 2\)"),
        ("[" * 33 + "]" * 33, "line 1: nested deeper than the limit of 32"),
        (f"- &a {'[' * 20}{']' * 20}\n- {'[' * 20}*a{']' * 20}", "line 1: nested deeper"),
        (f"[&a {'x' * 2000}{', *a' * 600}]", "line 1: past the limit"),
        ("9" * 101, "line 1: a number has more than 100 digits"),
        ("!!bool maybe", "a value cannot be read"),
    ],
    ids=["merge", "depth", "depth by alias", "size by alias", "number", "tag"],
)
def test_what_is_refused(text, message):
    with pytest.raises(InputError, match=rf"a\.yaml: {message}"):
        parse_yaml(text, "a.yaml")
