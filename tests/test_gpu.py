"""CUDA against plain PyTorch, under `make test-gpu`. Without a GPU they use the simulated one."""

import copy
from contextlib import nullcontext

import pytest
import torch

from lacuna import Term, fit
from lacuna.common.parallel import ParallelConfig
from lacuna.distributed import ranks
from lacuna.evaluation import decoding
from lacuna.modeling.answers import predict
from lacuna.modeling.families import PACKED
from lacuna.training.loss import draw_batches
from lacuna.training.recipe import Recipe
from orchestrator.cli.node_check import check_node
from orchestrator.trial.worker import TrialWorker
from tests.methods.test_contract import CASES
from tests.support.models.toys import plain_nll, toy_examples, toy_mask, toy_model
from tests.support.plans import plan_of, reports_of
from tests.support.simulated_gpu import simulated_gpu

pytestmark = pytest.mark.gpu
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="it is too slow to simulate")
ROWS = toy_examples(6, 0)


@pytest.fixture(autouse=True)
def device():
    with nullcontext() if torch.cuda.is_available() else simulated_gpu(card=80 << 30):
        yield ranks.device()


def toy(family):
    sizes = {"num_key_value_heads": 2} | ({"head_dim": 8} if family != "gpt_neox" else {})
    return toy_model(family, **sizes if family != "gpt2" else {})


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("family", sorted(PACKED))
@torch.no_grad()
def test_packed_losses_are_those_of_single_rows_on_the_cpu(device, family, dtype, tolerance):
    plain = toy(family).to(dtype).float()
    expected = torch.cat([plain_nll(plain, row) for row in ROWS])
    found = predict(copy.deepcopy(plain).to(device, dtype), ROWS).nll.cpu()
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("family", sorted(PACKED))
@torch.no_grad()
def test_replies_are_those_of_a_plain_greedy_loop_on_the_cpu(device, family):
    plain, expected = toy(family), []
    for row in ROWS[:3]:
        tokens = list(row.prompt)
        for _ in range(6):
            tokens.append(plain(torch.tensor([tokens])).logits[0, -1].argmax().item())
        expected.append(tokens[len(row.prompt) :])
    prompts = [row.prompt for row in ROWS[:3]]
    assert decoding.generate(plain.to(device), prompts, [6] * 3, {-1}) == expected


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"zero": 2, "offload": True},
        {"zero": 3, "micro_batch": 2},
        {"zero": 3, "offload": True, "activation_checkpointing": True},
    ],
    ids=str,
)
def test_the_update_is_within_a_tenth_of_plain_pytorchs(device, layout, masked):
    start, loss = toy_model("olmo2"), [Term(ROWS, 4)]
    plain, model = copy.deepcopy(start), copy.deepcopy(start).to(device)
    mask = toy_mask(start, 0) if masked else None
    recipe = Recipe(lr=1e-2, steps=2, optimizer="sgd", clip=None)
    optimizer = torch.optim.SGD(plain.parameters(), recipe.lr)
    for step in range(recipe.steps):
        optimizer.zero_grad()
        torch.cat(
            [plain_nll(plain, row) for row in draw_batches(loss, 0, step)[0]]
        ).mean().backward()
        for name, weight in plain.named_parameters():
            weight.grad *= mask.get(name, False) if mask else True
        optimizer.step()
    fit(model, loss, recipe, mask, layout=ParallelConfig(**layout))
    before, expected, found = (
        torch.cat([weight.detach().cpu().flatten() for weight in each.parameters()])
        for each in (start, plain, model)
    )
    assert (found - expected).norm() < 0.1 * (expected - before).norm()
    assert not masked or torch.equal(found[expected == before], before[expected == before])


def values_of(testbed, method, scorers, folder):
    plan = plan_of({"testbeds": [testbed], "methods": method, "scorers": scorers}, folder)
    return reports_of(plan, TrialWorker())[-1].values


@needs_cuda
@pytest.mark.parametrize("case", [name for name, use in CASES.items() if use["use"] != "memflex"])
def test_a_method_moves_the_scored_weights(case, tmp_path):
    raw = {"use": "precision", "params": {"scores": "raw"}}
    assert values_of("tiny", CASES[case], [raw], tmp_path)["precision"] not in (0.5, None)


@needs_cuda
def test_memflex_forgets_at_its_defaults(tmp_path):
    """On `tiny` it chooses matrices that precision does not score."""
    assert values_of("tiny", "memflex", ["recall"], tmp_path)["forgetting"] > 0.5


@needs_cuda
def test_the_control_erases_the_secrets_for_good(tmp_path):
    scorers = ["recall", "utility", "precision", "relearn"]
    values = values_of("isolated", "oracle_revert", scorers, tmp_path)
    assert (values["forgetting"], values["resurfacing"]) == (1, 0)
    assert min(values["precision"], values["retain"], values["utility"]) > 0.95


@needs_cuda
def test_the_doctor_finds_the_update_right_on_one_card_and_on_two():
    updates = check_node([])["updates"]
    assert updates and not [each for each in updates if "error" in each]
