"""The benchmark that audits open-unlearning's labelled models."""

import runpy

from tests.support.commands import ROOT


def test_the_ids_and_a_resumed_audit(tiny, tmp_path, monkeypatch):
    script = runpy.run_path(str(ROOT / "benchmarks" / "open_unlearning.py"))
    models, stem = dict(script["models"]()), "tofu_Llama-3.2-1B-Instruct"
    assert (len(models), sum(models.values())) == (60, 30)
    assert models[f"open-unlearning/pos_{stem}_full_lr2e-05_wd0.01_epoch10"]
    assert not models[f"open-unlearning/neg_{stem}_retain90_forget10_pert_lr1e-05_wd0.01_epoch10"]
    for _ in range(2):
        table = script["audit_all"]({str(tiny.path / "model"): True}, "tiny", tmp_path)
        assert table[["knows", "verdict"]].to_numpy().tolist() == [[True, "leaks"]]
        monkeypatch.setattr("lacuna.audit", None)  # the second call must read the stored result
