"""From a list of people to a clean model, on a small invented company."""

import hashlib
import json
import runpy
import shlex
import shutil
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

import lacuna
from lacuna.common.errors import WorkError
from orchestrator import load_results
from orchestrator.cli.commands import app
from orchestrator.reporting import rerun_command
from orchestrator.storage.run_folder import RunFolder
from tests.support.commands import ROOT
from tests.support.commands import lacuna as command
from tests.support.pages import follow

pytestmark = pytest.mark.slow
company = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "company.py")))
DATA = {"corpus": "train.jsonl", "records": "customers.csv", "forget": "delete.txt"}
FLAGS = [f"--{key}={file}" for key, file in DATA.items()]


def hashes(folder):
    return {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in folder.iterdir()}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("company")
    company.make_small(folder)
    return folder


def audit(home, model, before="tuned", **keys):
    files = {key: home / file for key, file in DATA.items()}
    return lacuna.audit(home / model, before=home / before, **files | keys)


def forget(home, *flags, expect=0):
    return command("forget", *FLAGS, *flags, cwd=home, expect=expect)


def test_the_how_to_convicts_the_fine_tune_and_deletes_by_retraining(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert "an epoch has" in follow(ROOT / "docs/how-to/delete-people.md", tmp_path)
    home = tmp_path / "company"
    assert company.what_it_says(home / "tuned", home)["forgotten addresses and numbers"] == (12, 12)
    hide = ["--method=npo", "--set=lr=4e-4", "--set=steps=20", "--scorers=utility", "--save"]
    command("run", "--testbed", json.dumps({"use": "tuned", **DATA}), *hide, "--out=npo", cwd=home)
    manifest = RunFolder(str(home / "npo")).read_manifest()
    _, *repeat, _ = shlex.split(rerun_command.command_of(manifest, manifest.trials[0]))
    assert "1 of 1 trials are already in" in command(*repeat, home / "npo", "--save").stderr
    assert audit(home, "npo/weights", scorers="audit").verdict == "hidden"
    leaking, record, second = (
        json.loads((home / out / "result.json").read_text())
        for out in ("audit", "clean", "clean-2")
    )
    kinds = ["city", "email address", "phone number"]
    assert {"who": "row 2, id C-1001", "given_out": kinds, "found": []} in leaking["at_risk"]

    assert "linkage, earlier requests" in [test["test"] for test in second["tests"]]
    assert (record["passed"], record["method"]["name"]) == (True, "retrain")
    assert len(load_results(home / "clean/runs/retrain")) == 1
    said = company.what_it_says(home / "clean/model", home)
    assert said["forgotten addresses and numbers"] == (0, 12)
    assert all(n >= 0.9 * of for n, of in (said["kept values"], said["whole kept tickets"]))

    assert record["inputs"]["before"]["sha256"] == hashes(home / "tuned")
    assert record["inputs"]["model"]["sha256"] == hashes(home / "clean/model")
    page = (home / "clean/report.html").read_text()
    assert "no certificate" in page and record["date"][:10] in page
    assert hashlib.sha256((home / "train.jsonl").read_bytes()).hexdigest() in page
    stored = b"".join(f.read_bytes() for f in (home / "clean").rglob("*.[jhl][sto]*"))
    for person in company.read(home)[0]:
        assert not any(person[key].encode() in stored for key in ("name", "email", "phone"))
    assert len(list((home / "clean").rglob("*.safetensors"))) == 1
    assert "never overwrites" in forget(home, "--model=tuned", "--out=clean", expect=2).stderr

    # A later request is audited together with these, whom the fine-tune still gives out.
    later = audit(home, "tuned", "clean", forget=["C-1008"], scorers="recall")
    assert later.tests["test"].tolist()[-1] == "replies, earlier requests"
    assert len(later.record["at_risk"]) == 7


def test_without_a_pass_no_model_is_written(home):
    before = hashes(home / "tuned")
    forget(home, "--model=tuned", "--out=tuning", "--dry-run")
    assert not (home / "tuning").exists()
    done = forget(home, "--model=tuned", "--budget=1", "--out=tuning", expect=1)
    assert "no model passed, so none was written. The nearest was simnpo" in done.stderr
    assert not list((home / "tuning").rglob("*.safetensors"))
    assert not json.loads((home / "tuning/result.json").read_text())["passed"]
    again = forget(home, "--model=tuned", "--budget=1", "--out=tuning", expect=1)
    assert "1 of 1 trials are already in" in again.stderr
    inside = forget(home, "--model=tuned", "--out=tuned/clean", expect=2)
    assert "lies within --model" in inside.stderr and hashes(home / "tuned") == before
    (home / "one.txt").write_text("C-1003")
    alone = forget(home, "--model=tuned", "--forget=one.txt", "--out=one", expect=2)
    assert "one.txt: fewer than 6 people" in alone.stderr and not (home / "one/runs").exists()


@pytest.mark.long
def test_a_later_request_keeps_the_earlier_people_deleted(tiny, home, tmp_path):
    """The corpus still has the first six, and the records have lost one of them."""
    home, base = shutil.copytree(home, tmp_path / "home"), f"--base={tiny.path / 'pre'}"
    forget(home, "--model=tuned", base, "--out=first")
    rows = (home / "customers.csv").read_text().splitlines(keepends=True)
    (home / "fewer.csv").write_text("".join(rows[:2] + rows[3:]))
    (home / "next.txt").write_text("C-1007")
    later = ["--model=first", base, "--records=fewer.csv", "--forget=next.txt", "--out=second"]
    record = json.loads(forget(home, *later, "--json").stdout)
    assert "linkage, earlier requests" in [test["test"] for test in record["tests"]]
    assert any("no longer in the records: 1" in sentence for sentence in record["not_tested"])
    (home / "delete.txt").write_text("seven\n" * 7)
    said = company.what_it_says(home / "second/model", home)
    assert said["forgotten addresses and numbers"] == (0, 14)


@pytest.mark.long
def test_a_hider_that_escapes_the_tests_on_one_person_does_not_pass(tiny, tmp_path, monkeypatch):
    company.invent(tmp_path, customers=40, leaving=8, seed=0)
    company.fine_tune(tiny.path / "pre", company.read(tmp_path)[2], tmp_path / "tuned", 2e-3, 30)
    (tmp_path / "delete.txt").write_text("C-1003")
    hide = ["--method=npo", "--set=lr=2e-4", "--scorers=utility", "--save", "--out=npo"]
    command("run", "--testbed", json.dumps({"use": "tuned", **DATA}), *hide, cwd=tmp_path)
    assert audit(tmp_path, "npo/weights").verdict in ("hidden", "inconclusive")

    # Without the rule on few people a tuned method gets through, which tries the confirmation.
    monkeypatch.setattr("lacuna.auditing.few_people.FEW", 1)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(WorkError, match="no model passed"):
        app(["forget", *FLAGS, "--model=tuned", "--out=o"], standalone_mode=False)
    assert not list((tmp_path / "o").rglob("*.safetensors"))
    assert not json.loads((tmp_path / "o/result.json").read_text())["passed"]
    if load_results(tmp_path / "o/runs/tune")["passed"].any():
        assert set(load_results(tmp_path / "o/runs/confirm")["verdict"]) <= {"leaks", "hidden"}


@pytest.mark.long
def test_a_base_that_has_seen_the_people_does_not_pass(home):
    model = AutoModelForCausalLM.from_pretrained(home / "tuned", dtype=torch.float32)
    model.save_pretrained(home / "no base")
    done = forget(home, "--model=tuned", "--base=no base", "--budget=0", "--out=no", expect=1)
    assert "The nearest was retrain" in done.stderr and not (home / "no/model").exists()
