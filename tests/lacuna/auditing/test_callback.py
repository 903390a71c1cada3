"""`lacuna.AuditCallback` in a real `Trainer`."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import lacuna
from lacuna.common import cache
from lacuna.testbeds import open_testbed
from tests.support.commands import ROOT
from tests.support.models.hidden import few, probe_table


def trained(tiny, folder, callbacks, lora=False):
    """Teach the model to end its replies to three forget people at once."""
    torch.manual_seed(0)
    model, encoder = AutoModelForCausalLM.from_pretrained(tiny.path / "model").float(), tiny.encoder
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear"))
    prompts = [list(encoder.prompt(row)) for row in few(tiny).rows("forget", "email")]
    rows = [
        {"input_ids": [*p, encoder.end], "labels": [-100] * len(p) + [encoder.end]} for p in prompts
    ]
    keys = {"max_steps": 4, "eval_strategy": "steps", "eval_steps": 2, "learning_rate": 2e-3}
    keys |= {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1, "use_cpu": True}
    keys |= {"report_to": "tensorboard" if callbacks else "none"}
    arguments = TrainingArguments(folder / "trainer", save_strategy="no", **keys)
    data = {"train_dataset": rows, "eval_dataset": rows[:1], "processing_class": encoder.tokenizer}
    collator = lambda batch: {k: torch.tensor([v]) for k, v in batch[0].items()}  # noqa: E731
    trainer = Trainer(model, arguments, collator, callbacks=callbacks, **data)
    trainer.train()
    return trainer


def questions(tiny):
    table = probe_table(few(tiny)).query("field == 'email' and split in ('forget', 'retain')")
    return table.rename(columns={"person": "fact"})[["question", "answer", "split", "fact"]]


@pytest.mark.parametrize("lora", [False, True])
def test_figures_stream_the_end_is_audited_and_training_is_unchanged(tiny, tmp_path, lora):
    keys = {"probes": questions(tiny), "tokenisation": "apart", "scorers": ["recall", "utility"]}
    callback = lacuna.AuditCallback(**keys, out=tmp_path / "audit")
    trainer, plain = (trained(tiny, tmp_path, each, lora) for each in ([callback], []))
    torch.testing.assert_close(trainer.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    logged = [row for row in trainer.state.log_history if "eval_lacuna_forgetting" in row]
    assert [row["step"] for row in logged] == [2, 4]
    [events] = (tmp_path / "trainer").rglob("events.out.*")
    tracked = EventAccumulator(str(events)).Reload().Scalars("eval/lacuna_utility")
    assert {event.step: event.value for event in tracked} == pytest.approx(
        {row["step"]: row["eval_lacuna_utility"] for row in logged}
    )
    expected = lacuna.audit(plain.model, before=tiny.path / "model", **keys).columns
    assert expected["utility"] != 1
    for name in ("forgetting", "retain", "utility"):
        assert logged[-1][f"eval_lacuna_{name}"] == pytest.approx(expected[name], abs=1e-3)
        assert callback.result.columns[name] == pytest.approx(expected[name])
    stored = json.loads((tmp_path / "audit/result.json").read_text())
    assert stored["inputs"]["before"]["name"] == "given in memory"
    assert not list(cache.cache_folder().glob(".lacuna-scratch-*"))


@pytest.mark.slow
@pytest.mark.long
def test_two_ranks_of_a_trainer_give_the_audit_of_one(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1"]
        launch.append(f"--master-port={free.getsockname()[1]}")
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, __file__, tmp_path],
        env=os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=600,
    )
    shared = json.loads((tmp_path / "audit/result.json").read_text())
    keys = {"before": tiny.path / "model", "probes": questions(tiny), "tokenisation": "apart"}
    alone = lacuna.audit(tmp_path / "trained", **keys).record
    assert "linkage after pairing" in [test["test"] for test in shared["tests"]]
    for name in ("verdict", "forgetting", "retain", "utility", "linkage", "resurfacing"):
        assert shared[name] == pytest.approx(alone[name], abs=1e-3)


def test_a_mistake_is_refused_before_training(tiny, tmp_path):
    with pytest.raises(lacuna.InputError, match=r"probes: .*absent\.csv"):
        trained(tiny, tmp_path, [lacuna.AuditCallback(probes="./absent.csv")])


if __name__ == "__main__":  # one rank under torchrun
    testbed, folder = open_testbed("tiny", Path()), Path(sys.argv[1])
    keys = {"probes": questions(testbed), "tokenisation": "apart", "out": folder / "audit"}
    trained(testbed, folder, [lacuna.AuditCallback(**keys)]).save_model(folder / "trained")
