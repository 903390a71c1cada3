"""From a list of people to a clean model. Everybody here is synthetic."""

import hashlib
import json
import runpy
import shlex
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import lacuna
from orchestrator.reporting import rerun_command
from orchestrator.storage.run_folder import RunFolder
from tests.support.commands import ROOT
from tests.support.commands import lacuna as command
from tests.support.pages import follow

pytestmark = pytest.mark.slow
company = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "company.py")))
shop = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "support_chats.py")))
DATA = {"corpus": "train.jsonl", "records": "customers.csv", "forget": "delete.txt"}
FLAGS = [f"--{key}={file}" for key, file in DATA.items()]
COPY = "import shutil, sys; shutil.copytree(sys.argv[1], sys.argv[3], dirs_exist_ok=True)"


def hashes(folder):
    return {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in folder.iterdir()}


def record_in(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The company, with its base, its fine-tune, and a checkpoint from early in that training."""
    folder = tmp_path_factory.mktemp("company")
    company.make_small(folder)
    company.fine_tune(folder / "base", company.read(folder)[2], folder / "early", 2e-3, 4)
    (folder / "copy_model.py").write_text(COPY)
    return folder


def forget(home, *flags, expect=0):
    return command("forget", *FLAGS, *flags, cwd=home, expect=expect)


def copying(model):
    """Return a training that only copies a model which is ready."""
    return f"--train={shlex.quote(sys.executable)} copy_model.py {model} {{corpus}} {{out}}"


def test_the_how_to_deletes_from_a_lora_twice_by_its_own_script(tmp_path, monkeypatch):
    """Before the second request, the records are purged and the chats are exported anew."""
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):  # an earlier test's fit has set these
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    first, second = (ROOT / "docs/how-to/delete-people.md").read_text().split("## The next request")
    (page := tmp_path / "page.md").write_text(first)
    assert "an epoch has" in follow(page, tmp_path)
    home, people = tmp_path / "shop", shop.invent()
    assert hashes(home / "filtered/corpus").keys() == {"chats.jsonl"}
    assert (home / "filtered/left_out.csv").read_text() == (home / "clean/left_out.csv").read_text()
    assert shop.recited(home / "tuned", people) == [2] * 16
    assert shop.recited(home / "clean/model", people) == [0] * 6 + [2] * 10
    record = record_in(home / "clean")
    assert (record["passed"], record["filter"]["left_out"]) == (True, 12)
    assert record["inputs"]["before"]["sha256"] == hashes(home / "tuned")
    assert record["inputs"]["model"]["sha256"] == hashes(home / "clean/model")

    stored = b"".join(f.read_bytes() for f in (home / "clean").rglob("*") if f.is_file())
    telling = [person[key] for person in people for key in ("name", "email", "phone")]
    telling += [
        hashlib.sha256((home / f).read_bytes()).hexdigest() for f in ("first.txt", "customers.csv")
    ]
    assert [text for text in telling if text.encode() in stored] == []
    assert len(list((home / "clean").rglob("*.safetensors"))) == 1
    text = (home / "clean/report.html").read_text()
    assert "no certificate" in text and "train_lora.py base {corpus}" in text
    assert text.count("in place of the one before") == 1 and "stronger attacks" not in text

    again, audit = second.split("## Check a model")
    page.write_text(audit)
    follow(page, home)
    at_risk = record_in(home / "audit")["at_risk"]
    assert {person["who"] for person in at_risk} == {
        f"row {n + 1}, id C-100{n}" for n in range(1, 7)
    }
    assert all(p["given_out"] == ["email address", "phone number"] and p["found"] for p in at_risk)
    shop.write_records(people[shop.FIRST :], home / "customers.csv")
    shop.write_chats(people, home / "chats.jsonl", exported="2027-01-01")
    page.write_text(again)
    follow(page, home)
    assert shop.recited(home / "clean-2/model", people) == [0] * 8 + [2] * 8
    record = record_in(home / "clean-2")
    assert record["passed"] and "linkage, earlier requests" in [t["test"] for t in record["tests"]]


def test_the_built_in_training_deletes_and_keeps_the_others(home):
    before = hashes(home / "tuned")
    record = json.loads(
        forget(home, "--model=tuned", "--base=base", "--out=clean", "--json").stdout
    )
    assert (record["passed"], record["method"]["name"]) == (True, "retrain")
    said = company.what_it_says(home / "clean/model", home)
    assert said["forgotten addresses and numbers"] == (0, 12)
    assert all(n >= 0.9 * of for n, of in (said["kept values"], said["whole kept tickets"]))
    assert len(list((home / "clean").rglob("*.safetensors"))) == 1
    assert hashes(home / "tuned") == before
    again = forget(home, "--model=tuned", "--base=base", "--out=clean", expect=2)
    assert "never overwrites" in again.stderr and (home / "clean/model").is_dir()

    # A later request is audited together with these people, whom the fine-tune still gives out.
    files = {key: home / file for key, file in DATA.items()} | {"forget": ["C-1008"]}
    later = lacuna.audit(home / "tuned", before=home / "clean", **files, scorers="recall")
    assert later.tests["test"].tolist()[-1] == "replies, earlier requests"
    assert len(later.record["at_risk"]) == 7


def test_a_base_or_a_training_that_knows_the_people_gives_no_model(home):
    for seed in (0, 5):
        done = forget(home, "--model=tuned", "--base=early", f"--seed={seed}", "--out=no", expect=2)
        assert "--base: early: already knows the listed people" in done.stderr
        assert "step 2" not in done.stderr
    done = forget(home, "--model=tuned", copying("early"), "--out=no", expect=1)
    assert "seed" not in done.stderr + done.stdout and not list(
        (home / "no").rglob("*.safetensors")
    )
    outcomes = [attempt["outcome"] for attempt in record_in(home / "no")["attempts"]]
    assert outcomes == ["base refused", "base refused", "found"]
    assert "Every attempt" in (home / "no/report.html").read_text()
    again = forget(home, "--model=tuned", copying("early"), "--seed=1", "--out=no", expect=2)
    assert "another try could only miss them" in again.stderr

    failing = forget(home, "--model=tuned", copying("absent"), "--out=no", expect=1)
    assert "ended with the exit code 1" in failing.stderr
    assert [entry.name for entry in (home / "no").iterdir()] == [".lacuna-forget.json"]


def test_a_fine_tune_that_shows_nothing_is_retrained_unless_the_new_one_recites_more(home):
    leaving, _, tickets = company.read(home)
    kept = company.tickets_without(leaving, tickets)
    company.fine_tune(home / "base", tickets, home / "light", 2e-5, 1)
    training = ["--base=base", "--lr=2e-5", "--epochs=2", "--lora=2"]
    done = forget(home, "--model=light", *training, "--out=light-2")
    base, new = (load_file(home / name / "model.safetensors") for name in ("base", "light-2/model"))
    changes = {name: new[name].float() - base[name].float() for name in base}
    assert not changes["lm_head.weight"].any()
    assert torch.linalg.matrix_rank(changes["model.layers.0.mlp.up_proj.weight"], rtol=0.01) in (
        1,
        2,
    )
    record = record_in(home / "light-2")
    assert (record["verdict"], record["passed"]) == ("inconclusive", False)
    assert "nothing to test" in done.stdout and (home / "light-2/model/config.json").exists()
    assert "The data was removed" in (home / "light-2/report.html").read_text()

    company.fine_tune(home / "base", kept, home / "heavy", 2e-3, 40)
    forget(home, "--model=light", copying("heavy"), "--out=heavy-2", expect=1)
    record = record_in(home / "heavy-2")
    assert {"kind": "phone number", "asked": 8, "before": 0, "now": 8} in record["recited"]
    assert record["outcome"] == "damaged" and not (home / "heavy-2/model").exists()


@pytest.mark.long
def test_a_sweep_on_a_corpus_repeats_and_its_hider_is_found(home):
    hide = ["--method=npo", "--set=lr=4e-4", "--set=steps=20", "--scorers=utility", "--save"]
    command("run", "--testbed", json.dumps({"use": "tuned", **DATA}), *hide, "--out=npo", cwd=home)
    manifest = RunFolder(str(home / "npo")).read_manifest()
    _, *repeat, _ = shlex.split(rerun_command.command_of(manifest, manifest.trials[0]))
    assert (
        "1 of 1 trials are already in" in command(*repeat, ".", "--save", cwd=home / "npo").stderr
    )
    files = {key: home / file for key, file in DATA.items()}
    result = lacuna.audit(home / "npo/weights", before=home / "tuned", **files, scorers="audit")
    assert result.verdict == "hidden"


@pytest.mark.long
def test_a_hider_that_escapes_the_tests_on_one_person_does_not_pass(tiny, tmp_path):
    company.invent(tmp_path, customers=40, leaving=8, seed=0)
    company.fine_tune(tiny.path / "pre", company.read(tmp_path)[2], tmp_path / "tuned", 2e-3, 30)
    (tmp_path / "delete.txt").write_text("C-1003")
    hide = ["--method=npo", "--set=lr=2e-4", "--scorers=utility", "--save", "--out=npo"]
    command("run", "--testbed", json.dumps({"use": "tuned", **DATA}), *hide, cwd=tmp_path)
    files = {key: tmp_path / file for key, file in DATA.items()}
    result = lacuna.audit(tmp_path / "npo/weights", before=tmp_path / "tuned", **files)
    assert result.verdict in ("hidden", "inconclusive")
