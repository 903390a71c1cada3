"""The output of `lacuna forget` gives away no listed person and no credential."""

import hashlib
import json
import shlex

import pytest

from orchestrator.forgetting.command_text import masked_command


def stored(folder):
    files = (f for f in folder.rglob("*") if f.is_file() and f.suffix != ".safetensors")
    return b"".join(f.read_bytes() for f in files if f.name != "tokenizer.json").decode("latin-1")


def test_the_stored_command_has_no_name_and_no_credential(forget, copying, tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_PASSWORD", "swordfish9")
    for name in ("brandt.yaml", "voss.yaml", "login.txt"):
        (tmp_path / name).write_text(name)
    flags = "--run=no-brandt --skip zb77@example.org brandt.yaml voss.yaml --list delete.txt"
    flags += " --hub_token hunter2 --key-file login.txt --login swordfish9 --lr 0.01"
    forget(f"{copying} {flags}")
    secrets = [(tmp_path / name).read_bytes() for name in ("delete.txt", "login.txt")]
    telling = ["brandt", "voss", "zb77", "hunter2", "swordfish9"]
    telling += [hashlib.sha256(secret).hexdigest() for secret in secrets]
    assert [text for text in telling if text in stored(tmp_path / "new")] == []
    method = json.loads((tmp_path / "new/result.json").read_text())["method"]
    assert "train.py {corpus} {out} --run=(masked) --skip (masked)" in method["command"]
    assert method["command"].endswith("--lr 0.01")
    assert {"train.py", "(masked) 1", "(masked) 2"} <= method["params"]["files"].keys()


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("env HF_TOKEN=a PGPASSWORD='b c' X=1", "env HF_TOKEN=(masked) PGPASSWORD=(masked) X=1"),
        ("--api-key -a --clientSecret=b", "--api-key (masked) --clientSecret=(masked)"),
        (
            "--set hub.token=a=b --set=aws_key_id=a",
            "--set hub.token=(masked) --set=aws_key_id=(masked)",
        ),
        ("""'{"token": "a"}'""", """'{"token":(masked)'"""),
        ("-H 'Authorization: Bearer a'", "-H Authorization:(masked)"),
        ("s3://me:a@example.org/b", "s3://(masked)@example.org/b"),
        ("--tokenizer t --max_tokens 9 TOKENIZERS_PARALLELISM=1 'a b'", None),
        ("--use-token --lr 1 --no-key {out}", None),
    ],
)
def test_only_credentials_are_masked(given, shown):
    assert masked_command(shlex.split(given), {}, lambda _: False) == (shown or given)
