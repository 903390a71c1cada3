"""A finished training outlasts whatever fails after it, short of an audit that refuses it."""

import json
import shutil

import pytest

from lacuna.common.errors import Diverged, InputError, WorkError
from orchestrator.forgetting.audits import Audits
from orchestrator.forgetting.built_in_training import BuiltInTraining
from orchestrator.forgetting.output import TRAINING


def breaking(error):
    def audit(*_):
        raise error("the audit broke off")

    return audit


@pytest.mark.parametrize("error", [InputError, WorkError])
def test_the_same_command_only_audits_again(forget, copying, tmp_path, monkeypatch, capsys, error):
    with monkeypatch.context() as patch, pytest.raises(error, match="broke off"):
        patch.setattr(Audits, "of_model", breaking(error))
        forget(copying)
    work = tmp_path / "new" / TRAINING
    assert list(work.rglob("*.safetensors")) and not work.stat().st_mode & 0o077
    assert "`lacuna clean new`" in capsys.readouterr().err
    forget(copying)
    assert (tmp_path / "trainings").read_text() == "x"
    assert (tmp_path / "new/model/config.json").exists() and not work.exists()
    attempts = json.loads((tmp_path / "new/result.json").read_text())["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["audit broke off", "untestable"]


def test_a_model_that_was_saved_too_deep_can_be_moved_up(forget, copying, tmp_path):
    final = (tmp_path / "ready").rename(tmp_path / "final")
    (tmp_path / "ready").mkdir()
    final.rename(tmp_path / "ready/final")
    with pytest.raises(WorkError, match="no model or adapter at the top"):
        forget(copying)
    (saved,) = (tmp_path / "new").rglob("final")
    for file in saved.iterdir():
        file.rename(saved.parent / file.name)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(WorkError, match="broke off"):
        patch.setattr(Audits, "of_model", breaking(WorkError))
        forget(copying)
    assert (tmp_path / "trainings").read_text() == "x"


def test_a_command_that_saved_nothing_runs_again(forget, copying, tmp_path):
    shutil.rmtree(tmp_path / "ready")
    (tmp_path / "ready").mkdir()
    with pytest.raises(WorkError, match="has saved no"):
        forget(copying)
    assert not (tmp_path / "new" / TRAINING).exists()


def test_a_second_rate_resumes_without_the_first(forget, tiny, monkeypatch):
    trainings = []

    def run(training, folder):
        trainings.append(training)
        if len(trainings) == 1:
            raise Diverged("the first rate is too high")
        return shutil.copytree(tiny.path / "model", folder)

    monkeypatch.setattr(BuiltInTraining, "run", run)
    monkeypatch.setattr(Audits, "trace_in_base", lambda _: None)
    monkeypatch.setattr(Audits, "of_model", breaking(WorkError))
    for _ in range(2):
        with pytest.raises(WorkError, match="broke off"):
            forget("--base=base")
    assert len(trainings) == 2
