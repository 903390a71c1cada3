"""A run folder loses nothing: not to damage, to a changed sweep file, or to a new report."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from lacuna import InputError
from orchestrator import load_results
from orchestrator.cli.commands import app
from orchestrator.reporting.merging import merged
from orchestrator.storage.run_folder import RunFolder
from tests.support.builds import build
from tests.support.commands import PLUGINS
from tests.support.damage import damaged, with_other_value
from tests.support.made_up_runs import store, trial
from tests.support.plans import sweep_without_ray


def invoke(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return " ".join(done.output.split())


class Sweep:
    """Two trials on a quick testbed, which note each of their trainings."""

    def __init__(self, folder, testbed):
        self.folder, self.out, self.log = folder, folder / "out", folder / "log"
        shutil.copytree(testbed, folder / "bed")
        shutil.copy(PLUGINS, folder / "mine.py")

    def run(self, out="out", **changes):
        """Run the sweep, and return how many trials it trained."""
        params = {"steps": {"grid": [1, 2]}, "lr": 0.01, "batch_size": 2, "log": str(self.log)}
        keys = {
            "testbeds": ["./bed"],
            "methods": [{"use": "./mine.py:Logged", "params": params}],
            "scorers": ["./mine.py:Losses", {"use": "precision", "params": {"scores": "raw"}}],
            "objectives": ["forget_nll", "retain_nll"],
            "require": {},
            "keep_weights": "front",
        }
        (self.folder / "sweep.yaml").write_text(json.dumps(keys | changes))
        self.log.write_text("")
        sweep_without_ray(self.folder / "sweep.yaml", self.folder / out)
        return len(self.log.read_text().split())

    def weights(self):
        return {path.name for path in self.out.glob("weights/*")}

    def figures(self):
        return load_results(self.out)[["trial_id", "status", "forget_nll", "precision"]]


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    return build(tmp_path_factory.mktemp("beds") / "bed").path


@pytest.fixture
def sweep(tmp_path, testbed):
    return Sweep(tmp_path, testbed)


def test_only_clean_deletes_the_weights_of_an_earlier_command(sweep):
    sweep.run()
    kept = sweep.weights()
    assert kept and sweep.run(require={"precision": 0.999}) == 0
    assert sweep.weights() == kept
    shown = invoke("clean", sweep.out)
    assert all(trial_id in shown for trial_id in kept) and "Nothing was removed" in shown
    assert sweep.weights() == kept
    assert "Removed" in invoke("clean", sweep.out, "--yes")
    assert not sweep.weights() and set(sweep.figures()["status"]) == {"done"}


def test_clean_keeps_the_front_unless_told(sweep):
    sweep.run(keep_weights="all", objectives=["forget_nll", "precision"])
    invoke("clean", sweep.out, "--yes")
    assert sweep.weights() == set(load_results(sweep.out).query("on_front")["trial_id"])
    invoke("clean", sweep.out, "--yes", "--all")
    assert not sweep.weights()


@pytest.mark.parametrize(("pattern", "trained"), [("trials/*.json", 1), ("run.json", 0)])
def test_a_damaged_file_is_set_aside_and_only_its_work_is_redone(sweep, capsys, pattern, trained):
    sweep.run(keep_weights="none")
    before, file = sweep.figures(), min(sweep.out.glob(pattern))
    file.write_bytes(half := file.read_bytes()[:200])
    with pytest.raises(InputError, match=file.name):
        load_results(sweep.out)
    assert sweep.run(keep_weights="none") == trained
    assert "set aside in damaged/" in " ".join("".join(capsys.readouterr()).split())
    assert (sweep.out / "damaged" / file.name).read_bytes() == half
    pd.testing.assert_frame_equal(sweep.figures(), before)


@pytest.mark.slow
def test_a_mask_that_is_put_back_fills_in_precision(sweep):
    mask = (sweep.folder / "bed/mask.safetensors").rename(sweep.folder / "mask")
    sweep.run(keep_weights="all")
    assert sweep.figures()["precision"].isna().all()
    mask.rename(sweep.folder / "bed/mask.safetensors")
    assert sweep.run(keep_weights="all") == 0
    sweep.run("fresh")
    assert sweep.figures()["precision"].equals(load_results(sweep.folder / "fresh")["precision"])


@pytest.mark.slow
def test_trials_of_different_code_are_not_averaged_as_seeds(sweep):
    sweep.run("one"), sweep.run("two", seeds=[1])
    with (sweep.folder / "mine.py").open("a") as code:
        code.write("\nLogged.forget_loss = lambda self, answers, job: answers.nll.sum()\n")
    sweep.run("three", seeds=[2])
    one, two, three = (RunFolder(sweep.folder / name) for name in ("one", "two", "three"))
    assert len(merged([one, two], print)[1]) == 4
    with pytest.raises(InputError, match="different"):
        merged([one, three], print)


def test_a_report_does_not_depend_on_the_order_of_its_folders(tmp_path):
    one = store(tmp_path / "one", [trial(0, 24, 20, 0.9), trial(1, 0, status="failed")])
    two = store(tmp_path / "two", [trial(1, 12), trial(2, 18, 3)], require={"utility": 0.5})
    (first, records), (second, same) = (
        merged(list(map(RunFolder, order)), print) for order in ([one, two], [two, one])
    )
    assert first == second and dict(records) == dict(same)
    assert records["t1"].last.status == "done"


def test_other_code_under_one_seed_is_refused(tmp_path):
    one = store(tmp_path / "one", [trial(0, 24, params={"lr": 1})], code={"t0": "a"})
    two = store(tmp_path / "two", [trial(1, 12, params={"lr": 1}, seed=1)], code={"t1": "b"})
    with pytest.raises(InputError, match="ran different versions of m"):
        merged([RunFolder(one), RunFolder(two)], print)


def test_a_report_touches_only_what_it_wrote(tmp_path):
    out = Path(store(tmp_path / "out", [trial(0, 24, 20, 0.9), trial(1, 12, 3)]))
    invoke("report", out)
    (out / "details").mkdir(exist_ok=True)
    own = [out / name for name in ("details/mine.parquet", "figures/bars.ai", "figures/bars.svg")]
    for file in own:
        file.write_text("mine")
    assert (out / "figures/resurfacing.png").exists()
    plain = [trial(0, 24, precision=0.9), trial(1, 12)]
    for each in plain:
        each.last.people = [row for row in each.last.people if row.scorer == "recall"]
        each.last.values = {k: v for k, v in each.last.values.items() if "resurfacing" not in k}
    store(out, plain, metrics=dict.fromkeys(["forgetting", "precision", "utility"], "higher"))
    assert "kept as bars.edited.svg" in invoke("report", out)
    assert [f.read_text() for f in (*own[:2], out / "figures/bars.edited.svg")] == ["mine"] * 3
    assert not list(out.glob("figures/resurfacing.*"))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.sampled_from(["run.json", "trials/t0.0.json"]), st.data())
def test_any_damage_gives_results_or_an_input_error(tmp_path_factory, name, data):
    folder = tmp_path_factory.getbasetemp() / "any run"
    store(folder, [trial(0, 24, 20, 0.9), trial(1, 12, 3)])
    content = (folder / name).read_bytes()
    other = with_other_value(json.loads(content)).map(json.dumps).map(str.encode)
    (folder / name).write_bytes(data.draw(damaged(content) | other))
    try:
        assert len(load_results(folder)) <= 2
    except InputError as error:
        assert "any run" in str(error)


def test_a_log_proves_nothing_and_a_users_files_stay(sweep):
    own = [sweep.out / name for name in ("lacuna.log", "figures/roc.pdf")]
    own[1].parent.mkdir(parents=True)
    for file in own:
        file.write_text("mine")
    with pytest.raises(InputError, match="is not a run folder, and already holds figures"):
        sweep.run()
    shutil.rmtree(own.pop().parent)
    with pytest.raises(InputError, match=r"already holds lacuna\.log"):
        sweep.run()
    sweep.run("other")
    names = ("figures/bars.pdf", "figures/roc.pdf", ".notes.draft", ".working/file")
    for file in (sweep.folder / "other" / name for name in names):
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    sweep.run("other"), invoke("report", sweep.folder / "other")
    files = (file for file in sweep.folder.glob("o*/**/*") if file.is_file())
    assert sum(file.read_bytes() == b"mine" for file in files) == len(own) + len(names)


def test_a_users_own_weights_are_not_taken_for_a_runs(sweep):
    flags = ["--method=npo", "--set=steps=1", "--scorers=precision", "--out", sweep.out]
    invoke(*(command := ["run", "--testbed", sweep.folder / "bed", *flags]))
    shutil.copytree(sweep.folder / "bed/model", sweep.out / "weights")
    invoke("clean", sweep.out, "--all", "--yes")
    assert (sweep.out / "weights/model.safetensors").exists()
    with pytest.raises(InputError, match="holds a folder weights that no run has saved"):
        invoke(*command, "--save")
