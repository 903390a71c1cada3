"""The output of `lacuna forget` gives away no listed person and no credential."""

import hashlib
import json
import shlex
from itertools import pairwise

import pytest
import torch
from safetensors.torch import load_file, save_file

from lacuna.common.errors import InputError, WorkError
from orchestrator.forgetting.audits import Audits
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


def test_no_side_file_mentions_a_listed_person(forget, copying, tmp_path, monkeypatch):
    texts = {
        "README.md": "Example: Ms Brandt has asthma.",
        "train_config.yaml": "skip: zb77@example.org",
        "hparams.json": json.dumps({"note": "Zoë Brandt"}),
        "LICENSE": "Copyright Ada Brandt",
        "NOTICE": "Mary Tarn stays.",
    }
    for name, text in texts.items():
        (tmp_path / "ready" / name).write_text(text)
    forget(copying)
    assert [name for name in texts if (tmp_path / "new/model" / name).exists()] == [*texts][3:]

    # The next request finds her by the hashes alone.
    records = (tmp_path / "people.csv").read_text().splitlines()
    (tmp_path / "people.csv").write_text("\n".join(r for r in records if "Brandt" not in r))
    (tmp_path / "train.jsonl").write_text('{"text": "Robert Poe"}\n{"text": "We open at nine."}')
    (tmp_path / "delete.txt").write_text("C-1007")

    def audit(_, model, _seed):
        raise WorkError(" ".join(name for name in texts if (model / name).exists()))

    monkeypatch.setattr(Audits, "of_model", audit)  # the attacks on earlier people take long
    with pytest.raises(WorkError, match=r"^LICENSE NOTICE$"):
        forget(copying, "--model=new", "--out=next")


def test_a_template_that_names_somebody_gives_no_model(forget, copying, tmp_path):
    (tmp_path / "ready/chat_template.jinja").write_text("Zoë Brandt: {{ messages[0].content }}")
    with pytest.raises(InputError, match=r"chat_template\.jinja: mentions a listed person"):
        forget(copying)
    assert not (tmp_path / "new/model").exists()
    assert list((tmp_path / "new").rglob("*.safetensors"))
    with pytest.raises(InputError, match=r"--model: chat_template\.jinja: mentions a listed"):
        forget("--model=ready", "--base=base", "--out=built-in")


def test_a_token_is_neither_a_name_nor_an_id(forget, copying, tmp_path):
    words = json.loads((tmp_path / "ready/tokenizer.json").read_text())["model"]["vocab"]
    first, second = next(p for p in pairwise(words) if all(len(w) > 4 and w.isalpha() for w in p))
    name = f"{first} {second}".replace("Ġ", "")
    rows = f"id,name,email\n0,Zoë Brandt,zb77@example.org\n1,{name},\n2,Al Ng,\n3,Bo Xu,"
    (tmp_path / "people.csv").write_text(rows)
    (tmp_path / "delete.txt").write_text("0\n1\n2")
    forget(copying)
    assert (tmp_path / "new/model/tokenizer.json").exists()


def test_a_head_that_no_test_reaches_is_named(forget, copying, tmp_path):
    weights = load_file(file := tmp_path / "ready/model.safetensors")
    save_file(weights | {"mtp.fc.weight": torch.ones(2)}, file, {"format": "pt"})
    for before in ("tuned", "ready"):
        forget(copying, f"--model={before}", f"--out=from-{before}")
        record = json.loads((tmp_path / f"from-{before}/result.json").read_text())
        assert sum("`mtp`" in sentence for sentence in record["not_tested"]) == 1
