"""Real people's data stays where the user put it."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from lacuna import InputError
from lacuna.common.cache import holding_cache
from orchestrator import load_results
from tests.orchestrator.storage.test_run_folder import invoke
from tests.support.commands import ROOT, lacuna
from tests.support.made_up_runs import SECRET, store, trial
from tests.support.models.hidden import few, probe_table
from tests.support.plans import sweep_without_ray

PLUGINS = """
import os, lacuna

class Quote(lacuna.Scorer):
    version, metrics = 1, {"quoted": None}

    def score(self, exam):
        [reply, *_] = exam.untouched.ask(exam.testbed.rows("forget"))
        rows, reason = [{"said": reply.text, "all": [reply.text]}], f"it said {reply.text}"
        wide = {reply.row.answer: 1.0}
        tables = {"own": rows, "wide": [wide, {"inner": wide}], reply.row.answer: rows}
        return lacuna.Score(wide, [*rows, wide], {"quoted": reason}, tables)

class Fail(lacuna.Method):
    def unlearn(self, job):
        raise ValueError(f"no luck with {job.forget[0].answer[::-1]} or {job.forget[0]}")

class Die(lacuna.Attack):
    def edit(self, *_):
        os._exit(9)
"""


@pytest.fixture
def secrets(tiny, tmp_path, monkeypatch):
    """Work in a folder with a model and its questions, and return the texts to keep secret."""
    work = tmp_path / "work"
    shutil.copytree(tiny.path / "model", work / "model")
    monkeypatch.chdir(work), monkeypatch.setenv("LACUNA_CACHE", str(tmp_path / "cache"))
    table = probe_table(few(tiny)).query("field == 'email' and split in ('forget', 'retain')")
    table["name"] = table["fact"] = [tiny.people[person].name for person in table["person"]]
    table[["question", "answer", "split", "fact", "name", "held_out"]].to_csv("q.csv", index=False)
    Path("mine.py").write_text(PLUGINS)
    return {*table["answer"], *table["name"], table["answer"].iloc[0][::-1]}


def test_a_plugins_exit_message_is_masked(secrets):
    source = "import sys, lacuna\nclass Quit(lacuna.Method):\n    def unlearn(self, job):"
    Path("quit.py").write_text(source + " sys.exit(job.forget[0].answer)")
    words = ["--testbed", "{use: model, probes: q.csv}", "--method", "quit.py:Quit", "--out=out"]
    shown = lacuna("run", *words, "--scorers=recall", cwd=Path.cwd(), expect=1)
    assert "SystemExit" in shown.stdout and "(quit.py, line 3)" in shown.stdout
    assert not holding(Path("out"), secrets) and "@" not in shown.stdout + shown.stderr


CHATTY = """
import logging, lacuna

class Chatty(lacuna.Method):
    def unlearn(self, job):
        row = job.forget[0]
        print("gap", 0.25, row.answer, row.answer[::-1], job.encode([row])[0].answer)
        logging.getLogger(__name__).info("asked %s", row.question)
"""


@pytest.mark.parametrize("shown", [False, True])
def test_a_trials_prints_are_masked_and_clean_removes_them(secrets, shown):
    Path("chatty.py").write_text(CHATTY)
    words = ["--testbed", "{use: model, probes: q.csv}", "--method", "chatty.py:Chatty"]
    invoke("run", *words, "--scorers=recall", "--out=out", *(["--show-secrets"] if shown else []))
    [log] = Path("out/trials").glob("*.log")
    printed, logged = log.read_text().splitlines()
    assert printed.startswith("gap 0.25 ") and logged.startswith("INFO: asked ")
    assert (log in map(Path, holding(Path("out"), secrets))) == shown
    assert shown or not any(char.isdigit() for char in printed.removeprefix("gap 0.25"))
    assert log.parent.stat().st_mode & 0o077 == 0
    invoke("clean", "out", "--all", "--yes")
    assert not holding(Path("out"), secrets)


def holding(folder, secrets):
    """Return the files below a folder that hold a secret."""

    def text(file):
        return (
            pd.read_parquet(file).to_csv().encode()
            if file.suffix == ".parquet"
            else file.read_bytes()
        )

    texts = {file: text(file) for file in Path(folder).rglob("*") if file.is_file()}
    return [file for file in texts if any(secret.encode() in texts[file] for secret in secrets)]


def is_private(path):
    return not path.stat().st_mode & 0o077


AUDIT = ["audit", "--before=model", "--model=model", "--probes=q.csv", "--tokenisation=apart"]


def test_an_audit_leaves_no_secret_unless_it_is_asked_to(secrets):
    invoke(*AUDIT, "--scorers=recall,linkage,mine.py:Quote", "--out=masked")
    assert not holding("masked", secrets) and not list(Path("../cache").iterdir())
    people = pd.read_parquet("masked/people.parquet").query(
        "split == 'forget' and scorer == 'recall'"
    )
    assert sorted(people["person"]) == ["fact 1", "fact 2", "fact 3"] and people["leaked"].all()
    assert ">row 7<" in Path("masked/report.html").read_text()
    assert "only you can read it" in invoke(
        *AUDIT, "--scorers=recall", "--out=shown", "--show-secrets"
    )
    shown = holding("shown", secrets)
    assert Path("shown/people.parquet") in shown and all(map(is_private, shown))


def test_what_a_killed_audit_left_is_private_and_is_swept_up(secrets):
    for sweeping in (["clean"], [*AUDIT, "--scorers=recall"]):
        lacuna(*AUDIT, "--scorers=mine.py:Die", expect=9)
        [left] = filter(Path.is_dir, Path("../cache").iterdir())
        assert is_private(left) and holding(left, secrets)
        invoke(*sweeping)
        assert not list(Path("../cache").iterdir())


def sweep(**keys):
    target = {"use": "./model", "probes": "q.csv", "tokenisation": "apart"}
    methods = [{"use": "refusal", "params": {"steps": 1}}, "mine.py:Fail"]
    keys |= {
        "testbeds": target,
        "methods": methods,
        "scorers": ["recall", "utility", "mine.py:Quote"],
    }
    Path("s.yaml").write_text(json.dumps(keys | {"keep_weights": "all"}))
    return sweep_without_ray(Path("s.yaml"), "out")


def test_a_sweep_stores_secrets_only_when_asked_and_clean_removes_them(secrets, capsys):
    results = sweep()
    assert results["status"].tolist() == ["done", "failed"] and not holding("out", secrets)
    assert "only --show-secrets shows" in results["error"][1]
    assert "`lacuna clean` removes them" in " ".join("".join(capsys.readouterr()).split())
    cached = holding("../cache", secrets)
    assert cached and all(map(is_private, [*cached, *Path("out/weights").rglob("*")]))
    assert Path("model/model.safetensors").stat().st_nlink == 1
    assert "run them again with --show-secrets" in invoke("report", "out", "--show-secrets")

    assert sweep(show_secrets=True)["forgetting"][0] == results["forgetting"][0]
    shown = holding("out", secrets)
    assert {"people.parquet", "lacuna.log", "results.parquet"} <= {file.name for file in shown}
    assert all(map(is_private, shown))
    with holding_cache(), pytest.raises(InputError, match="a running command is using it"):
        invoke("clean", "--yes")
    (own := next(Path("out/weights").iterdir()) / "notes.txt").write_text("mine")
    invoke("clean", "out", "--all", "--yes")
    assert not holding("out", secrets) and not holding("../cache", secrets)
    assert [f.name for f in Path("out/weights").rglob("*.*") if f.is_file()] == [own.name]
    assert load_results("out")["forgetting"][0] == results["forgetting"][0]


def test_an_older_folders_secrets_stay_out_of_its_report(secrets):
    store("old", [trial(0, 9, 3), trial(1, 0, status="failed")], synthetic=False)
    invoke("report", "old")
    assert {file.parent.name for file in holding("old", [SECRET])} == {"trials"}
    people = pd.read_parquet("old/people.parquet")
    assert (people["person"].nunique(), people["leaked"].sum()) == (24, 33)


def test_masking_a_released_record_keeps_which_questions_ask_for_one_fact(tmp_path, monkeypatch):
    monkeypatch.setenv("LACUNA_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(ROOT / "tests/released/format2/target", tmp_path / "run")
    [file], manifest = folder.glob("trials/*"), folder / "run.json"
    manifest.write_text(manifest.read_text().replace('"synthetic":true', '"synthetic":false'))
    rows = json.loads(file.read_text())["reports"][-1]["people"]
    facts = pd.Series([row.get("same_fact") for row in rows])
    invoke("clean", str(folder), "--all", "--yes")
    assert not holding(folder, set(facts.dropna()))
    owners = pd.read_parquet(folder / "people.parquet")["owner"]
    assert owners.nunique() > 1 and list(owners.factorize()[0]) == list(facts.factorize()[0])


def test_clean_removes_what_earlier_releases_cached_and_nothing_else(secrets):
    cache, key = Path(os.environ["LACUNA_CACHE"]), "0123456789abcdef"
    ours = [f"targets/{key}/m", f"targets/{key}/.m.0a1b2c3d.draft", f"models/{key}/m"]
    ours += [
        f"testbeds/{key}01234567",
        f"testbeds/.{key}01234567.0a1b2c3d.draft",
        "transit-a1_2b3c4",
    ]
    for name in (*ours, "models/my-model"):
        (cache / name).mkdir(parents=True)
        (cache / name / "file").write_text(SECRET)
    assert "`lacuna clean` removes them" in invoke(*AUDIT, "--scorers=recall")
    assert is_private(cache / "targets" / key) and not (cache / ours[1]).exists()
    assert "Nothing was removed" in invoke("clean") and len(holding(cache, [SECRET])) == 6
    invoke("clean", "--yes")
    assert holding(cache, [SECRET]) == [cache / "models/my-model/file"]
