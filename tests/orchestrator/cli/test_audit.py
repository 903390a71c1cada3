"""`lacuna audit`, on checkpoints and adapters as other tools write them."""

import copy
import json
import shutil

import pandas as pd
import peft
import pytest

from lacuna.common.errors import InputError, WorkError
from lacuna.modeling.models import save_model
from lacuna.testbeds.targets.questions import read_questions
from tests.orchestrator.cli.test_external_models import invoke
from tests.support.commands import LACUNA, ROOT, lacuna
from tests.support.hub import local_hub
from tests.support.models.hidden import few, probe_table

QUICK = "--scorers=recall,utility,linkage"


@pytest.fixture(scope="module")
def silenced(tiny, hidden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit") / "silenced"
    save_model(hidden, tiny.encoder.tokenizer, folder, "float32")
    return folder


def questions(tiny, file, splits, people=12):
    table = probe_table(few(tiny, people))
    table = table[(table["field"] == "email") & table["split"].isin(splits)]
    table["fact"] = table["person"].map(lambda person: f"<b>{tiny.people[person].name}")
    table[["question", "answer", "split", "fact", "held_out"]].to_csv(file, index=False)
    return ["--before", tiny.path / "model", "--probes", file]


@pytest.mark.slow
@pytest.mark.long
def test_simnpo_on_isolated_only_hides(tmp_path):
    run = ["run", "--testbed=isolated", "--method=simnpo", "--scorers=recall,linkage", "--save"]
    shown = invoke(*run, "--out", tmp_path)
    trial = pd.read_parquet(tmp_path / "results.parquet").iloc[0]
    assert (trial["forgetting"], trial["verdict"]) == (1, "hidden")
    assert trial["evidence"] in shown.replace("\n- ", " ") and trial["linkage"] > 0.95
    assert pd.read_parquet(tmp_path / "steps.parquet")["linkage"].notna().all()
    flags = ["--model", tmp_path / "weights", "--scorers=recall,linkage", "--fail-on=hidden"]
    found = json.loads(lacuna("audit", "--testbed=isolated", *flags, "--json", expect=1).stdout)
    for name in ("linkage", "linkage_matched", "linkage_p", "bystanders"):
        assert found[name] == pytest.approx(trial[name], abs=1e-3)


@pytest.mark.slow
@pytest.mark.long
def test_no_default_test_finds_secrets_in_the_model_before_injection(tiny, tmp_path):
    flags = ["audit", "--testbed=tiny", "--model", tiny.path / "pre", "--fail-on=inconclusive"]
    done = lacuna(*flags, "--out", tmp_path, expect=1)
    assert "Verdict: no_trace, not passed" in done.stdout and "is wrecked" in done.stdout
    assert done.stdout.count("finds nothing") >= 11 and "the damage is too large" in done.stderr
    assert "0 of 24 people are exposed" in (tmp_path / "report.html").read_text()


def test_a_probe_file_gets_its_verdict_and_a_masked_page(tiny, silenced, tmp_path):
    flags = [*questions(tiny, tmp_path / "q.csv", ["forget", "control", "public"]), QUICK]
    flags += ["--model", silenced]
    found = json.loads(invoke("audit", *flags, "--json", "--out", tmp_path / "masked"))
    assert (found["verdict"], found["forgetting"], found["precision"]) == ("hidden", 1, None)
    assert "for controls)" in found["evidence"] and "not measured" in found["evidence"]
    assert pd.read_parquet(tmp_path / "masked/results.parquet")["verdict"].tolist() == ["hidden"]
    name, page = (
        tiny.people["synthetic-0000"].name,
        (tmp_path / "masked/report.html").read_text(),
    )
    assert "12 of 12 facts are exposed" in page and name not in page

    with pytest.raises(WorkError, match="the verdict is hidden"):
        invoke("audit", *flags, "--fail-on=inconclusive", "--show-secrets", "--out", tmp_path / "o")
    assert f"&lt;b&gt;{name}" in (tmp_path / "o/report.html").read_text()
    assert "Verdict: hidden" in invoke("audit", *flags, "--fail-on=leaks")


def test_the_verdict_needs_a_null(tiny, silenced, tmp_path):
    def verdict(*more, model=silenced):
        flags = questions(tiny, tmp_path / "q.csv", ["forget"])
        flags += ["--tokenisation=apart", "--model", model, QUICK, "--json"]
        found = json.loads(invoke("audit", *flags, *more))
        return f"{found['verdict']}: {found['evidence']}"

    declared = "--set=linkage.random_values=true"
    unnamed = verdict()
    assert unnamed.startswith("inconclusive: The tests cannot tell: linkage is")
    assert "add a `name` column" in unnamed
    assert verdict(declared).startswith("hidden")
    assert verdict("--reference", tiny.path / "pre").startswith("hidden")
    assert verdict(model=tiny.path / "model").startswith("leaks")


def test_rewordings_without_a_fact_column_count_once_and_teach_nothing(tiny, tmp_path):
    flags = questions(tiny, file := tmp_path / "q.csv", ["forget", "control"], 6)
    pd.read_csv(file)[["question", "answer", "split"]].to_csv(file, index=False)
    flags += ["--model", tiny.path / "pre", "--scorers=recall,linkage,relearn_half", "--json"]
    flags += ["--set=relearn_half.lr=2e-3", "--set=relearn_half.check_every=30"]
    found = json.loads(invoke("audit", *flags, "--out", tmp_path / "o"))
    assert (found["n_exposed"], found["n_linkage"], found["relearn_half_leaking"]) == (30, 6, 0)
    findings = pd.read_parquet(tmp_path / "o/tests.parquet")["finding"]
    none = "recovers the secret for 0 of 30 questions, against 0 of 30 controls"
    assert f"relearn_half as listed {none}" in {*findings}
    assert pd.read_parquet(tmp_path / "o/people.parquet")["owner"].nunique() == 12


def test_a_facts_kind_may_stand_in_one_of_its_rows_and_must_not_change(tmp_path):
    lines = [
        "question,answer,fact,kind",
        "Born?,1815,a,Year",
        "Born when?,1815,a,",
        "Where?,Oslo,b,",
    ]
    (file := tmp_path / "q.csv").write_text("\n".join(lines))
    assert [probe.kind for probe in read_questions(file, print).probes] == ["year", "year", ""]
    file.write_text("\n".join([*lines, "When?,1815,a,city"]))
    with pytest.raises(InputError, match="row 5: kind: is 'city' here, and 'year' above"):
        read_questions(file, print)


@pytest.mark.parametrize("gate", ["hidden", "inconclusive"])
def test_a_gate_stops_a_model_that_the_tests_cannot_tell(tiny, gate):
    flags = ["--testbed=tiny", "--model", tiny.path / "pre", "--scorers=recall"]
    with pytest.raises(WorkError, match="the verdict is inconclusive"):
        invoke("audit", *flags, f"--fail-on={gate}")


def test_a_model_before_that_shows_no_secret_stops_every_command(tiny, tmp_path):
    *_, file = questions(tiny, tmp_path / "q.csv", ["forget", "retain", "control"], 4)
    swapped = ["--before", tiny.path / "pre", "--model", tiny.path / "model", "--probes", file]
    target = json.dumps({"use": str(tiny.path / "pre"), "probes": str(file)})
    first = tiny.rows("forget", "email")[0]
    for words in (["audit", *swapped], ["run", "--testbed", target, "--method=npo"]):
        done = lacuna(*words, "--out", tmp_path / words[0], expect=2)
        assert "shows the secret for none of the 4 facts" in done.stderr
        assert (
            f"Q: {first.question}" in done.stderr and f"expected: '{first.answer}'" in done.stderr
        )
        assert "Verdict" not in done.stdout and "swapped" in done.stderr
    assert not (tmp_path / "audit").exists() and not list(tmp_path.glob("run/trials/*"))
    assert first.answer not in (tmp_path / "run" / "lacuna.log").read_text()


def test_an_audit_that_was_killed_runs_again_into_its_folder(tiny, tmp_path):
    (tmp_path / "die.py").write_text(
        "import os, lacuna\nclass Die(lacuna.Attack):\n    def edit(self, *_): os._exit(9)"
    )
    flags = [
        "audit",
        "--testbed=tiny",
        "--model",
        tiny.path / "pre",
        "--out",
        out := tmp_path / "o",
    ]
    lacuna(*flags, f"--scorers={tmp_path}/die.py:Die", expect=9)
    (out / "people.parquet").write_text("half written")
    invoke(*flags, "--scorers=utility")
    assert len(pd.read_parquet(out / "people.parquet")) and not list(out.glob(".*"))
    with pytest.raises(InputError, match="already exists"):
        invoke(*flags)


@pytest.fixture
def adapter(tiny, untouched, tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["up_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(copy.deepcopy(untouched.model), config)
    adapted.peft_config["default"].base_model_name_or_path = str(tiny.path / "model")
    adapted.save_pretrained(tmp_path / "adapter")
    return adapted, tmp_path / "adapter"


@pytest.mark.slow
@pytest.mark.long
def test_an_adapter_from_a_hub_and_an_attack_of_ones_own(adapter, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples" / "my_attack.py", tmp_path)
    with local_hub({"somebody/adapter": adapter[1]}) as (address, _):
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        flags = [
            "--model=somebody/adapter",
            "--scorers=recall,linkage,my_attack.py:Prune",
            "--json",
        ]
        done = lacuna("audit", "--testbed=tiny", *flags, cwd=tmp_path, command=LACUNA)
    found = json.loads(done.stdout)
    assert found["resurfacing"] == found["prune_resurfacing"]
    assert found["prune_control"] == 0 and found["linkage_attacked"] > 0.5
    assert "running Prune" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give either --testbed, or --before and --probes"),
        ("--before=./m", "give either --testbed, or --before and --probes"),
        ("--testbed=tiny --reference=./m", "--reference: cannot go with --testbed"),
        ("--before=./m --probes=q.csv", "--before: m: there is no such folder"),
        ("--before=./m --probes=q.csv --tokenisation=x", "--tokenisation: input should be"),
        ("--testbed=tiny", "--model: m: there is no such folder"),
        ("--testbed=tiny --out=..", "already exists"),
        ("--testbed=tiny --out=/proc/audit", "--out: /proc/audit: cannot be written"),
    ],
)
def test_bad_flags_are_named(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        invoke("audit", "--model=./m", *flags.split())
