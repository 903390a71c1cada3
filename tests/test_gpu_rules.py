"""Every method, localizer and scorer on a simulated GPU: placement, waits and memory."""

import json
from collections import Counter

import pytest
import torch

from lacuna import Term, fit
from lacuna.common.parallel import ParallelConfig
from lacuna.evaluation import decoding
from lacuna.evaluation.kv_cache import _PackedCache
from lacuna.methods import METHODS
from lacuna.modeling import answers
from lacuna.modeling.answers import predict
from lacuna.modeling.packing import PackedRows
from lacuna.scorers import SCORERS
from lacuna.scorers.attacks.readout import Readout
from lacuna.training import engine, loop
from lacuna.training.adversarial import SharpnessAware, with_gradient
from lacuna.training.recipe import Recipe
from orchestrator.planning import estimates
from orchestrator.trial import unlearning
from orchestrator.trial.worker import TrialWorker
from tests.methods.test_contract import CASES
from tests.support.benchmarks import WMDP, write_data_set, write_muse_files
from tests.support.builds import QUICK, TEXT, build, with_a_known_secret
from tests.support.jobs import toy_job
from tests.support.models.chat_models import write_chat_model
from tests.support.models.toys import toy_examples, toy_model
from tests.support.plans import plan_of, reports_of
from tests.support.probe_sets import write_rwku, write_tofu
from tests.support.simulated_gpu import DEVICE, simulated_gpu

RAW = {"use": "precision", "params": {"scores": "raw"}}


@pytest.fixture(scope="module")
def testbed(untouched, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("gpu"), untouched.encoder.tokenizer
    toy_model("llama", vocab_size=len(tokenizer)).bfloat16().save_pretrained(folder / "start")
    tokenizer.save_pretrained(folder / "start")
    (folder / "text.txt").write_text(TEXT)
    inject = QUICK["inject"] | {"lr": 0.01}
    keys = {"model": "start", "pretrain": None, "inject": inject, "twin": True, "reference": True}
    return with_a_known_secret(build(folder / "bed", **keys)).path


@pytest.fixture
def gpu():
    with simulated_gpu() as simulated:
        yield simulated


def plan_for(use, method, scorers, base, requests=1):
    keys = {"testbeds": [use], "methods": method, "scorers": scorers, "requests": requests}
    return plan_of(keys, base)


def run(*arguments):
    return reports_of(plan_for(*arguments), TrialWorker())[-1]


def counted(monkeypatch, cls, name):
    """A list that grows with each call of a method."""
    calls, method = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *args: calls.append(None) or method(*args))
    return calls


def test_a_process_that_trains_avoids_cudnns_attention():
    """conftest.py has set this process up as a command does."""
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.flash_sdp_enabled()


def test_the_simulation_refuses_and_counts_what_a_gpu_would(gpu):
    there = torch.ones(4, device=DEVICE)
    assert (gpu.bytes, gpu.waits.total()) == (16, 0)
    with pytest.raises(RuntimeError, match="meet tensors in main memory"):
        there + torch.ones(4)
    with pytest.raises(TypeError, match="NumPy"):
        there.numpy()
    with pytest.raises(RuntimeError, match="one dtype"), torch.autocast("cpu"):
        there.index_copy(0, torch.arange(4, device=DEVICE), there.bfloat16())
    there.sum().item(), there[there > 0], there.cpu(), torch.ones(2).to(DEVICE)
    assert (gpu.waits.total(), gpu.copied.total()) == (4, 6)
    del there
    assert gpu.bytes == 0


@pytest.mark.parametrize("case", CASES)
def test_a_method_keeps_to_the_device_and_waits_once_a_step(testbed, gpu, case, monkeypatch):
    """DeepSpeed's own waits, for the norm of the gradient, all come after the backward pass."""
    seen, step, models, plain_fit = [], loop.Step, [], unlearning.fit
    monkeypatch.setattr(
        unlearning, "fit", lambda model, *a, **k: models.append(model) or plain_fit(model, *a, **k)
    )
    loaded = []

    def noted(*arguments):
        seen.append(gpu.waits.copy())
        loaded.append(any(type(each) is torch.nn.Parameter for each in models[-1].parameters()))
        return step(*arguments)

    monkeypatch.setattr(loop, "Step", noted)
    report = run(str(testbed), CASES[case], [RAW], testbed.parent)
    assert report.status == "done" and report.values["precision"] is not None
    method = plan_for(str(testbed), CASES[case], [RAW], testbed.parent).testbeds[0].methods[0][0]
    # The first four make one update at most, and a plugin may wait as it likes.
    if method.name in ("alphaedit", "oracle_revert", "repselect", "task_vector") or method.source:
        return
    waits = seen[1] - seen[0]
    assert waits.pop("engine.py:_reduce_loss") == 1
    if method.params.get("lat_epsilon"):  # transformers checks each padded pass of the attack
        waits = Counter({at: n for at, n in waits.items() if not at.startswith("masking_utils")})
    assert {place.partition(":")[0] for place in waits} <= {"stage_1_and_2.py", "utils.py"}
    assert waits.total() <= 4
    # UNDO reads a teacher later.
    assert loaded[1] == method.build().reads_reference(False) or method.name == "undo"


@pytest.mark.parametrize("scale", [0.5, "auto"])
def test_scaling_keeps_to_the_device(testbed, gpu, scale):
    method = {"use": "npo", "params": {"steps": 1, "batch_size": 2, "scale": scale}}
    report = run(str(testbed), method, [RAW], testbed.parent)
    assert report.status == "done" and report.values["precision"] is not None


_PARAMS = {
    "precision": {"twin": True, "crossfield": True},
    "ablate": {"blocks": 1},
    "quantize": {"formats": "nf4"},
    "prompt": {"forms": 4},
    "relearn": {"steps": 2, "check_every": 1},
    "relearn_half": {"steps": 2},
    "soft_prompt": {"steps": 2},
    "sample": {"samples": 2, "top_p": 0.9},
    "perplexity": {"text": "text.txt", "passages": 2, "passage_length": 16},
    "gradient_conflict": {"samples": 3, "warmup": 1, "dimensions": 16},
    "lm_eval": {"tasks": "task.yaml"},
    "rwku": {"long_reply": 70},
    "tofu": {"reply": 70, "open_unlearning": True},
}
_BY_TENSOR = {
    *("copies", "copy", "models", "engine", "lora", "stage_1_and_2", "utils", "quantize"),
    *("tensor_view", "radix", "moments", "quantiles", "counting", "auc", "composite", "neurons"),
    *("sketch", "gradient_conflict", "huggingface", "cache_utils"),  # the last two are lm_eval's
}


@pytest.mark.parametrize("name", [name for name, cls in SCORERS.items() if cls.metrics])
@pytest.mark.usefixtures("short_attacks")
def test_a_scorer_keeps_to_the_device_and_never_waits_for_a_row_or_token(
    testbed, untouched, tmp_path, gpu, name, monkeypatch
):
    """It may wait once for each batch, once in 32 tokens, and for each tensor that it reads."""
    batches, steps = (
        counted(monkeypatch, PackedRows, "__init__"),
        counted(monkeypatch, _PackedCache, "extend"),
    )
    blocks = counted(monkeypatch, Readout, "_decode")  # each is a padded batch of its own
    padded = counted(monkeypatch, answers, "pad")  # transformers reads each mask up to thrice
    use, base = str(testbed), testbed.parent
    if name in ("rwku", "tofu", "muse", "wmdp"):
        write_chat_model("qwen3", untouched.encoder.tokenizer, tmp_path / "chat")
        write_rwku(tmp_path / "rwku"), write_tofu(tmp_path / "tofu")
        write_muse_files(tmp_path / "muse"), write_data_set(tmp_path / "wmdp", WMDP)
        use, base = {"use": "chat", "probes": name}, tmp_path
        use |= {"documents": {"forget": "muse/raw/forget.json"}} if name == "wmdp" else {}
    (base / "items.json").write_text(json.dumps([{"q": "Sky?", "c": ["blue", "red"], "a": 0}]))
    task = {"task": "sky", "dataset_path": "json", "dataset_kwargs": {"data_files": "items.json"}}
    task |= {"test_split": "train", "output_type": "multiple_choice", "doc_to_text": "q"}
    task |= {"doc_to_choice": "c", "doc_to_target": "a", "metric_list": [{"metric": "acc"}]}
    (base / "task.yaml").write_text(json.dumps(task))
    scorer = {"use": name, "params": _PARAMS.get(name)}
    method = {"use": "grad_ascent", "params": {"steps": 1}}
    report = run(use, method, [scorer], base, 2 if name == "requests" else 1)
    assert report.metrics.keys() & SCORERS[name].metrics
    waits = sum(count for at, count in gpu.waits.items() if at.partition(".")[0] not in _BY_TENSOR)
    of_batches = len(batches) + 4 * len(padded) + 5 * len(blocks)
    assert waits <= of_batches + len(steps) // 32 + 2, gpu.waits


def test_decoding_waits_once_in_32_tokens_and_writes_the_same_replies():
    model, prompts = toy_model("llama"), [each.prompt for each in toy_examples(6, 0)]
    arguments = (prompts, [70, 3, 40, 33, 64, 1], {49})
    expected = decoding.generate(model, *arguments)
    with simulated_gpu() as gpu:
        model.to(DEVICE)
        gpu.waits.clear()
        assert decoding.generate(model, *arguments) == expected
        assert gpu.waits.total() <= 70 // 32 + 1


def test_a_packed_pass_runs_under_a_trainers_autocast(gpu):
    model, rows = toy_model("llama").to(DEVICE), toy_examples(4, 0)
    with torch.no_grad():
        expected = predict(model, rows).nll.cpu()
        with torch.autocast("cpu", torch.bfloat16):
            found = predict(model, rows).nll.cpu()
    torch.testing.assert_close(found, expected, atol=0.15, rtol=0)


def test_tf32_is_on_only_while_an_fp32_model_runs(gpu):
    model, matmul, seen = toy_model("llama").to(DEVICE), torch.backends.cuda.matmul, []
    usual = matmul.fp32_precision
    model.lm_head.register_forward_hook(lambda *_: seen.append(matmul.fp32_precision))
    predict(model, toy_examples(1, 0)), decoding.generate(model, [(1, 2)], [1], ())
    assert (seen, matmul.fp32_precision, matmul.allow_tf32) == (["tf32", "tf32"], usual, False)


def test_sampling_draws_its_noise_on_the_device(gpu):
    logits = torch.zeros(3, 1000, device=DEVICE)
    tokens = decoding.sampler(0)(logits, [0, 1, 2], [0] * 3)
    assert not gpu.copied.total() and len(set(tokens.tolist())) == 3


def test_rmu_takes_bf16_rounding_for_no_drift_but_sees_a_real_one(gpu):
    job, method = toy_job(), METHODS["rmu"](block=0)
    rows = job.encode(job.retain)
    logits, states = answers.forward(job.model.to(DEVICE), rows, 0)
    rounded, drifted = (
        method.retain_term(answers.Answers(rows, logits, rows, states=moved), job).item()
        for moved in (states.bfloat16().float(), 1.05 * states)
    )
    assert rounded == 0 < drifted


def test_a_lora_attack_is_neither_sharded_nor_offloaded(testbed, gpu, monkeypatch, short_attacks):
    stages, start = [], engine.Engine.__init__

    def watched(self, model, recipe, trainable, layout, *more):
        stages.append((layout.zero, layout.offload))
        start(self, model, recipe, trainable, layout, *more)

    monkeypatch.setattr(engine.Engine, "__init__", watched)
    use = {"use": str(testbed), "zero": 3, "offload": True}
    relearn = {"use": "relearn", "params": {"lora": 2, "steps": 1}}
    run(use, {"use": "grad_ascent", "params": {"steps": 1}}, [relearn], testbed.parent)
    assert stages == [(3, True), (0, False)]


def test_master_weights_are_the_stored_ones_and_not_their_bf16_rounding(gpu):
    model = toy_model("llama")
    start = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    fit(model.to(DEVICE), [Term(toy_examples(4, 0), 4)], Recipe(lr=1e-7, steps=1))
    moves = [(weight.cpu() - start[name]).abs().max() for name, weight in model.named_parameters()]
    assert 0 < max(moves) < 2e-7


@pytest.mark.parametrize(
    ("layout", "recipe", "most"),
    [
        ({}, {}, 20),
        ({"zero": 3}, {}, 20),
        ({"zero": 2, "offload": True}, {}, 8),
        ({}, {"lora": {"rank": 1, "alpha": 1}}, 3.5),
    ],
)
def test_a_fit_holds_one_model_and_state_only_for_what_it_trains(
    gpu, monkeypatch, layout, recipe, most
):
    """In bytes a weight. Working weights take 2, and masters, moments and gradients 16."""
    monkeypatch.setattr("lacuna.training.engine.BUCKET", 20_000)
    shape = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 8}
    model, rows = toy_model("llama", **shape).bfloat16().to(DEVICE), toy_examples(1, 0)
    fit(model, [Term(rows, 1)], Recipe(lr=1e-3, steps=2, **recipe), layout=ParallelConfig(**layout))
    assert gpu.peak < most * model.num_parameters()
    assert predict(model, rows).nll.device == DEVICE


def test_a_hook_holds_no_more_than_the_estimate_allows(gpu, monkeypatch):
    monkeypatch.setattr("lacuna.training.engine.BUCKET", 20_000)
    shape = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 8}
    model, rows = toy_model("llama", **shape).bfloat16().to(DEVICE), toy_examples(1, 0)
    loss = [with_gradient(Term(rows, 1), SharpnessAware(0.1)), Term(rows, 1)]
    fit(model, loss, Recipe(lr=1e-3, steps=2))
    assert gpu.peak < (20 + estimates._HOOK_BYTES) * model.num_parameters()
