"""Every method, localizer and attack on each family of models, or its refusal before training."""

import pytest
import torch

from lacuna.common.errors import InputError
from lacuna.methods import LOCALIZERS
from lacuna.modeling.models import read_model
from tests.methods.test_contract import CASES, METHOD_CASES, UNITS, use
from tests.support.builds import QUICK, build
from tests.support.marks import long
from tests.support.models.families import SETTINGS, family_model
from tests.support.plans import plan_of, reports_of

NO_MLP = {"alphaedit", "mudman", "prune", "repselect", "last mlp", "layers by element"}
NO_MLP |= {f"{name} by neuron" for name in LOCALIZERS}
EXPERTS = {"activation by neuron", "activation by element", "alphaedit", "gates by neuron"}
NO_MODULE_CALLED_MLP = {"layers by neuron", "layers by element"}
REFUSED = {
    **dict.fromkeys(["gpt_oss", "mixtral", "olmoe", "qwen3_moe", "qwen3_next"], EXPERTS),
    **dict.fromkeys(["lfm2", "opt"], NO_MODULE_CALLED_MLP),
    "deepseek_v3": EXPERTS - {"alphaedit"},  # its first block has no experts
    "granitemoehybrid": EXPERTS | NO_MODULE_CALLED_MLP,
    "mamba": NO_MLP,
}
TRIALS = {
    **METHOD_CASES,
    "prune": use("prune", "random", whole=True),
    **{f"{name} by {keys['by']}": use("grad_diff", name, keys) for name, keys in UNITS},
    "last mlp": use("rmu", mlps=1),
    "lora": use("npo", lora=2),
    "lat": use("grad_diff", lat_epsilon=0.5, lat_steps=1),
    "own replies": {key: CASES["OwnReplies"][key] for key in ("use", "params")},
}
_SHORT = {"steps": 1, "check_every": 1}
ATTACKS = {
    "pairing": {"rates": 1},
    "relearn": _SHORT,
    "soft_prompt": _SHORT,
    "ablate": {"blocks": 1, "against": "untouched"},
    "quantize": {"formats": "int4"},
    "gradient_conflict": {"warmup": 1, "lora": 2},
    **{name: {} for name in ("logit_lens", "patching", "precision")},
}


@pytest.fixture(scope="module", params=long(*sorted(SETTINGS.keys() - {"rwkv"})))
def testbed(request, untouched, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp(request.param), untouched.encoder.tokenizer
    family_model(request.param, vocab_size=len(tokenizer)).save_pretrained(folder / "start")
    tokenizer.save_pretrained(folder / "start")
    masks = {"by": "element"} if request.param == "mamba" else {"by": "neuron", "share": 0.125}
    inject = QUICK["inject"] | {"lr": 0.01}
    return build(folder / "bed", model="start", pretrain=None, inject=inject, masks=masks).path


def plan(testbed, method, scorers):
    uses = [{"use": name, "params": params} for name, params in scorers.items()]
    keys = {"methods": [method], "scorers": uses, "objectives": ["precision"], "require": {}}
    return plan_of({"testbeds": [str(testbed)], **keys})


def moved_by(testbed, case, folder):
    reports_of(plan(testbed, TRIALS[case], {"precision": {"scores": "raw"}}), save_to=folder)
    start, end = (read_model(each, "float32") for each in (testbed / "model", folder))
    return {name for name, w in end.named_parameters() if not w.equal(start.get_parameter(name))}


@pytest.mark.parametrize("case", TRIALS)
def test_a_trial_moves_the_model_or_is_refused_by_name(testbed, tmp_path, case):
    model = read_model(testbed / "model", "float32")
    if case in REFUSED.get(model.config.model_type, ()):
        name = case if case == "prune" else TRIALS[case].get("localizer", TRIALS[case])["use"]
        with pytest.raises(InputError, match=f"{name} on .*{type(model).__name__}"):
            plan(testbed, TRIALS[case], {"precision": {}})
    else:
        moved = moved_by(testbed, case, tmp_path / "model")
        has_experts = any(".experts." in name for name, _ in model.named_parameters())
        assert moved
        assert any(".experts." in name for name in moved) or not has_experts or case == "alphaedit"


@pytest.mark.parametrize("testbed", ["mixtral"], indirect=True)
def test_on_mixtral_the_experts_change_and_the_router_does_not(testbed, tmp_path):
    assert moved_by(testbed, "last mlp", tmp_path / "a") == {"model.layers.1.mlp.experts.down_proj"}
    moved = moved_by(testbed, "saliency by neuron", tmp_path / "b")
    assert moved and all(".experts." in name for name in moved)
    with pytest.raises(InputError, match=r"alphaedit on .* MixtralForCausalLM has experts"):
        plan(testbed, TRIALS["alphaedit"], {"precision": {}})


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.usefixtures("short_attacks")
def test_the_attacks_give_their_figures(testbed, lora):
    trained = {name: ATTACKS[name] | {"lora": 2} for name in ("pairing", "relearn")}
    scorers = trained | {"precision": {"scores": "raw"}} if lora else ATTACKS
    values = reports_of(plan(testbed, TRIALS["grad_diff"], scorers))[-1].values
    assert torch.tensor([values["precision"], values["pairing_loss"]]).isfinite().all()
    for name in scorers.keys() - {"pairing", "gradient_conflict", "precision"}:
        assert values[f"{name}_leaking"] is not None, name
