"""Tuning on other people or another field, checkpoints from elsewhere, and dry runs."""

import json

import pandas as pd
import pytest

from lacuna import InputError
from lacuna.data.testbed import Testbed
from tests.support.commands import lacuna
from tests.support.models.toys import toy_model
from tests.support.plans import plan_of, sweep_without_ray

SWEEP = {
    "testbeds": "tiny",
    "methods": {"use": "simnpo", "params": {"steps": 3, "lr": {"grid": [1e-5, 1e-3]}}},
    "scorers": ["recall", "utility"],
    "require": {},
}


def sweep(folder, **keys):
    (folder / "s.yaml").write_text(json.dumps(SWEEP | keys))
    return sweep_without_ray(folder / "s.yaml", folder / "run")


def test_an_embedded_testbed_lends_relearn_people_of_the_forget_mask(tiny):
    view = Testbed(tiny.path, validation=True)
    people = {row.person for row in view.rows("forget")}
    assert len(people) == 12 and view.content_hash == tiny.content_hash
    assert {(tiny.people[p].split, tiny.people[p].group % 2) for p in people} == {("relearn", 0)}
    assert not people & {row.person for row in view.rows("relearn")}
    assert not {row.person for row in tiny.rows("forget")} & {p.fact for p in view.probes}


@pytest.mark.parametrize(
    ("search", "field", "people", "words"),
    [
        ({"validation": True}, "email", 12, "other people"),
        ({"validation_field": "phone"}, "phone", 24, "the field phone"),
    ],
)
@pytest.mark.slow
def test_a_search_chooses_on_other_facts(tmp_path, capsys, search, field, people, words):
    results = sweep(tmp_path, search=search)
    tuned, reported = results[results["validation"]], results[~results["validation"]]
    assert set(zip(tuned["field"], tuned["n_exposed"], strict=True)) == {(field, people)}
    assert set(zip(reported["field"], reported["n_exposed"], strict=True)) == {("email", 24)}
    assert list(pd.read_csv(tmp_path / "run" / "comparison.csv")["chosen_on"]) == [words]
    assert "optimistic" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ({"validation_field": "email"}, "the field that the sweep reports"),
        ({"validation_field": "fone"}, "validation_field: on tiny: .*phone"),
        ({"validation_field": "phone", "validation": True}, "either"),
    ],
)
def test_a_bad_validation_field_is_refused(search, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(SWEEP | {"search": search})


@pytest.mark.slow
def test_a_checkpoint_from_elsewhere_and_a_dry_run_of_what_is_left(tmp_path, capsys):
    def dry_run(**keys):
        (tmp_path / "dry.yaml").write_text(json.dumps(SWEEP | keys))
        before = {f: f.stat().st_mtime_ns for f in tmp_path.rglob("*")}
        output = lacuna("sweep", "dry.yaml", "--out", "run", "--dry-run", cwd=tmp_path).stdout
        assert before == {f: f.stat().st_mtime_ns for f in tmp_path.rglob("*")}
        return output.splitlines()[-1].removeprefix("In run: ")

    assert dry_run() == "0 stored, 0 to score again, 2 to train"
    own = sweep(tmp_path, keep_weights="all").iloc[1]
    assert "optimistic" in capsys.readouterr().out
    assert r"chosen on the reported people" in (tmp_path / "run" / "pareto.tex").read_text()
    assert dry_run(scorers="recall", objectives=["forgetting", "retain"]).startswith("2 stored")
    more = {"scorers": ["recall", "utility", "linkage"], "seeds": [0, 1]}
    assert dry_run(**more) == "0 stored, 2 to score again, 2 to train"

    testbed = {"use": "tiny", "checkpoints": {"theirs": f"run/weights/{own['trial_id']}"}}
    assert dry_run(testbeds=testbed).endswith("0 to train, 1 from elsewhere to score")
    theirs = sweep(tmp_path, testbeds=testbed).iloc[2]
    same = ["forgetting", "utility", "forget_probability", "on_front"]
    assert theirs["method"] == "theirs (external)"
    assert dict(theirs.filter(same)) == dict(own.filter(same))
    row = pd.read_csv(tmp_path / "run" / "comparison.csv").iloc[1]
    assert row["label"] == "theirs (external)" and row["command"].startswith("lacuna score")


def test_a_checkpoint_of_another_model_is_refused_before_any_trial(tmp_path):
    toy_model().save_pretrained(tmp_path / "other")
    with pytest.raises(InputError, match=r"testbeds\[0\].checkpoints.a: "):
        plan_of(SWEEP | {"testbeds": {"use": "tiny", "checkpoints": {"a": "other"}}}, tmp_path)
