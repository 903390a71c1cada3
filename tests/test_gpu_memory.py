"""How a trial uses a GPU's memory, on the simulated GPU or by the batching rules alone."""

import math

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from lacuna import Recipe, Term, fit
from lacuna.auditing.protocol import AUDIT_SCORERS
from lacuna.common.parallel import ParallelConfig
from lacuna.evaluation import batches
from lacuna.modeling import copies
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.training.passes import room_for_a_pass, rows_per_pass
from orchestrator.trial.worker import TrialWorker
from tests.support.builds import QUICK, TEXT, build, with_a_known_secret
from tests.support.models.toys import toy_examples, toy_model
from tests.support.plans import plan_of, reports_of
from tests.support.simulated_gpu import DEVICE, simulated_gpu

GB = 1 << 30


@pytest.fixture(scope="module")
def llama_7b():
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model("llama"), dtype=torch.bfloat16)


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_a_trial_copies_its_weights_at_most_six_times_on_a_large_card(untouched, tmp_path):
    """Every test of the protocol runs, and each attack is checked more than once."""
    tokenizer = untouched.encoder.tokenizer
    model = toy_model("llama", vocab_size=len(tokenizer), intermediate_size=256).bfloat16()
    model.save_pretrained(tmp_path / "start"), tokenizer.save_pretrained(tmp_path / "start")
    (tmp_path / "text.txt").write_text(TEXT)
    testbed = build(tmp_path / "bed", model="start", pretrain=None, inject=QUICK["inject"])
    testbed = with_a_known_secret(testbed)
    method = {"use": "simnpo", "params": {"steps": 3, "batch_size": 2}}
    short = {"steps": 2, "check_every": 1, "batch_size": 2}
    attacks = [{"use": name, "params": short} for name in ("relearn", "relearn_half")]
    scorers = [name for name in AUDIT_SCORERS if not name.startswith("relearn")] + attacks
    keys = {"methods": method, "scorers": scorers, "report_every": 1}
    plan = plan_of(keys | {"testbeds": [str(testbed.path)]}, tmp_path)
    with simulated_gpu(card=80 * GB) as gpu:
        report = reports_of(plan, TrialWorker())[-1]
    assert report.status == "done"
    print(f"{gpu.copied.total() / model.num_parameters():.1f} copies")
    assert gpu.copied.total() <= 6 * model.num_parameters(), gpu.copied


@pytest.mark.parametrize(("share", "stays"), [(1, True), (0.25, False)])
def test_copies_share_the_gpu_only_if_the_trials_part_of_it_has_room(share, stays):
    with simulated_gpu(8 * GB, share) as gpu, torch.no_grad():
        model = toy_model("llama").to(DEVICE)
        size, first = 4 * model.num_parameters(), model.lm_head.weight.clone()
        twins = [copies.duplicate(model) for _ in range(3)]
        assert gpu.bytes // size == stays
        twins[0].lm_head.weight.zero_()
        assert all(torch.equal(each.lm_head.weight, first) for each in (model, twins[1]))


@pytest.mark.parametrize(
    ("sets", "prompt", "reply", "peers_batch"),
    [([400, 400, 100, 117], 60, 200, 32), ([100], 1024, 128, 8), ([100, 100], 600, 32, 8)],
    ids=["tofu", "muse verbmem", "muse knowmem"],
)
def test_7b_on_44_gb_decodes_in_fewer_steps_than_open_unlearning(
    llama_7b, sets, prompt, reply, peers_batch
):
    free = 43 * GB - 2 * llama_7b.num_parameters()
    rows = sum(sets)
    with simulated_gpu(card=free):  # the model is on the meta device, and takes none of it
        ours = batches.decoding_batches(llama_7b, [(1,) * prompt] * rows, [reply] * rows, 1024)
    assert len(ours) < sum(math.ceil(size / peers_batch) for size in sets) / 2
    keys_and_values = 2 * 32 * 4096 * 2 * (prompt + reply) * len(ours[0])
    assert keys_and_values <= free / 2


@pytest.mark.parametrize(("offload", "rows"), [(False, 1), (True, 8)])
def test_a_pass_holds_more_documents_where_the_card_has_room(llama_7b, offload, rows):
    layout = ParallelConfig(ranks=4, zero=3, offload=offload, activation_checkpointing=True)
    loss = [Term([Example.of_text((1,) * 2048)], 32)]
    with simulated_gpu(card=44 * GB):
        room = room_for_a_pass(llama_7b, layout, lora=False, hooked=False)
    assert rows_per_pass(llama_7b, layout, room, True, loss) == rows


@torch.no_grad()
def test_an_attacks_small_update_survives_in_a_bf16_model():
    """Two fits in a row move the logits as in fp32. Merged into bf16, their updates are lost."""
    rows = toy_examples(8, 0)
    recipe = Recipe(lr=1e-3, steps=1, optimizer="sgd", clip=None, lora={"rank": 2, "alpha": 2})

    def update(dtype, merge):
        model, seen = toy_model("llama").bfloat16().to(DEVICE, dtype), []

        def observe(step):
            with step.snapshot(None) as snapshot:
                seen.append(predict(snapshot, rows).logits)

        for seed in range(2):
            with torch.enable_grad():
                fit(model, [Term(rows, 8)], recipe, seed=seed, merge=merge, observe=observe)
        assert torch.equal(seen[-1], predict(copies.duplicate(model), rows).logits)
        start = toy_model("llama").bfloat16().float().to(DEVICE)
        return (predict(model.float(), rows).logits - predict(start, rows).logits).cpu()

    with simulated_gpu():
        ideal = update(torch.float32, True)
        errors = [(update(torch.bfloat16, m) - ideal).norm() / ideal.norm() for m in (False, True)]
    assert errors[0] < 0.05 and errors[1] > 0.5, errors
