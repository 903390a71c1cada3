"""Flags, Python's arguments and a target's file have the same keys, and `Target` checks them."""

import inspect

import pytest
import typer

import lacuna
from lacuna.auditing.api import as_settings
from lacuna.common.errors import InputError
from orchestrator.cli.commands import app

AUDIT = ["audit", "--model=m", "--before=b"]


def test_the_flags_of_an_audit_are_its_arguments_in_python():
    flags = {param.name for param in typer.main.get_command(app).commands["audit"].params}
    own = {"assignments", "fail_on", "as_json", "verbose"}
    assert flags - own == set(inspect.signature(lacuna.audit).parameters)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*AUDIT, "--probes=p", "--tokenisation=x"], "--tokenisation: input should be 'chat'"),
        ([*AUDIT, "--probes=p", "--id-column=x"], "--id-column: needs --records"),
        ([*AUDIT, "--probes="], "--probes: must not be empty"),
        ([*AUDIT, "--corpus=c"], "lacuna audit: a `corpus` needs `records` and `forget`"),
        (["audit", "--model=m", "--testbed=tiny", "--text=t"], "--text: cannot go with --testbed"),
    ],
)
def test_a_mistake_names_its_flag(words, message):
    with pytest.raises(InputError) as caught:
        app(words, standalone_mode=False)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"probe": "p"}, "unknown key 'probe'; did you mean 'probes'?"),
        ({"probes": {"use": "p"}}, "probes: expected a name"),
        ({"columns": []}, "columns: expected a name"),
    ],
)
def test_a_mistake_names_its_argument(keys, message, tmp_path):
    with pytest.raises(InputError) as caught:
        as_settings({"model": "m", "before": "b", **keys}, tmp_path)
    assert str(caught.value).startswith(message)
