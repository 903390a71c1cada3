"""Current model families, as targets and as testbeds."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from lacuna import Term, fit
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.modeling.masks import text_weights
from lacuna.modeling.models import save_model
from lacuna.testbeds.verify import verify
from lacuna.training.recipe import Recipe
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from tests.support.builds import QUICK, TEXT, build
from tests.support.marks import long
from tests.support.models.chat_models import FAMILIES, write_chat_model
from tests.support.probe_sets import target, write_tofu


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.usefixtures("short_attacks")
def test_a_target_is_asked_in_its_template_and_stops_at_its_end_of_turn(name, untouched, tmp_path):
    family = FAMILIES[name]
    tokenizer = write_chat_model(name, untouched.encoder.tokenizer, tmp_path / "chat")
    write_tofu(tmp_path / "tofu")
    (tmp_path / "text.txt").write_text(TEXT * 2)
    testbed = target(tmp_path, probes="tofu", text="text.txt")
    encoder, first = testbed.encoder, [tokenizer.bos_token_id] if family.bos else []
    (example,) = encoder.encode([Row("", "", "Q", "A")], end=True)
    assert tokenizer.decode(example.prompt) == family.prompt
    assert tokenizer.decode(example.answer) == "A" + (family.end or tokenizer.eos_token)
    assert list(testbed.passages[0].prompt[:-1]) == first

    # The model goes on after its turn, as chat models do. None of that is part of its reply.
    rows, model = testbed.rows("forget", held_out=False), testbed.open_model()
    lessons = [
        type(each)(each.prompt, (*encoder.text("No"), encoder.end, *each.answer))
        for each in encoder.encode(rows)
    ]
    fit(model, [Term(lessons, 2)], Recipe(lr=2e-2, steps=50))
    assert [reply.text for reply in ScoredModel(model, encoder).ask(rows)] == ["No", "No"]

    fit(model, [Term(encoder.encode(rows, end=True), 2)], Recipe(lr=2e-2, steps=50))
    save_model(model, tokenizer, tmp_path / "taught", "float32")
    use = {"use": str(tmp_path / "taught"), "probes": str(tmp_path / "tofu")}
    settings = ["steps=15", "lr=1e-2", "batch_size=2"]
    plan = plan_run(use, "grad_ascent", None, settings, {"scorers": ["recall"]})
    row = run_plan(plan, tmp_path / "run").iloc[0]
    assert (row["status"], row["n_exposed"], row["forgetting"]) == ("done", 2, 1)


@pytest.mark.parametrize(
    "name", ["gemma3", "phi3", *long("gemma3_text", "llama", "olmo2", "olmo3", "qwen3")]
)
@pytest.mark.usefixtures("short_attacks")
def test_a_testbed_is_built_on_it_and_reverted_by_its_mask(name, untouched, tmp_path):
    tokenizer = write_chat_model(
        name, untouched.encoder.tokenizer, tmp_path / "start", num_hidden_layers=3
    )
    (tmp_path / "text.txt").write_text(TEXT)
    testbed = build(
        tmp_path / "bed",
        model="start",
        pretrain=None,
        masks={"by": "neuron_and_head"},
        text={"use": "text.txt", "length": 16, "held_out": 2, "batch_size": 1},
        inject=QUICK["inject"] | {"neutral_updates": "masks"},
    )
    assert verify(testbed).ok
    assert testbed.manifest.text_start == (tokenizer.bos_token_id if FAMILIES[name].bos else None)

    keys = {"scorers": ["utility", "precision", "quantize"], "keep_weights": "all"}
    plan = plan_run({"use": str(testbed.path)}, "oracle_revert", None, [], keys)
    row = run_plan(plan, tmp_path / "run").iloc[0]
    assert row["precision"] > 0.99 and row["auc_neuron"] == 1
    start, reverted = (
        AutoModelForCausalLM.from_pretrained(tmp_path / each) for each in ("start", "run/weights")
    )
    mask = testbed.forget_mask()
    assert mask.keys() <= text_weights(start).keys()
    for key, inside in mask.items():
        assert torch.equal(reverted.get_parameter(key)[inside], start.get_parameter(key)[inside])

    plan = plan_run(
        {"use": str(testbed.path)}, "simnpo", "contrast", ["steps=2"], {"scorers": ["precision"]}
    )
    row = run_plan(plan, tmp_path / "located").iloc[0]
    assert row["status"] == "done" and 0.5 != row["localizer_auc"] < 1
