"""What every method and every localizer must do, as whole trials on toy testbeds."""

import itertools
import json
import shutil
from functools import partial

import pytest
import torch

from lacuna import LossMethod
from lacuna.distributed.launch import launch
from lacuna.methods import LOCALIZERS, METHODS
from orchestrator import load_results
from orchestrator.trial.worker import TrialWorker
from tests.support.builds import QUICK, build, weights
from tests.support.commands import ROOT, lacuna
from tests.support.marks import long
from tests.support.models.toys import really_partitioned, toy_model
from tests.support.plans import plan_of

SHORT = {"steps": 2, "batch_size": 3}
OWN = {
    "alphaedit": SHORT | {"texts": 4, "prefixes": 1, "batch_size": 5},
    "oracle_revert": {},
    "pdu": SHORT | {"alpha": 1, "eta": 1},
    "ceu": SHORT | {"lr": 1e-4},
    "repselect": {"batch_size": 3},
    "retrain": {"epochs": 0.05, "batch_size": 3},
    "undo": SHORT | {"distil_steps": 2},
    "unlink": SHORT | {"names": 12},
}
LOSSES = [name for name, cls in METHODS.items() if issubclass(cls, LossMethod)]


def use(method, localizer=None, of_localizer=None, **params):
    located = {"localizer": {"use": localizer, "params": of_localizer}} if localizer else {}
    return {"use": method, "params": OWN.get(method, SHORT) | params, **located}


UNITS = [(n, {"by": by}) for n in LOCALIZERS for by in ("neuron", "element") if n != "gates"]
UNITS.append(("gates", {"by": "neuron", "steps": 3}))
METHOD_CASES = {name: use(name) for name in METHODS} | {"prune": use("prune", *UNITS[-1])}
CASES = {
    **METHOD_CASES,
    **{
        f"{name} by {keys['by']}": use(method, name, keys)
        for (name, keys), method in zip(UNITS, itertools.cycle(LOSSES))
    },
    "lora": use("npo", lora=2, retain_loss="kl", retain_rows="cross_field"),
    "sam": use("npo", "random", sam_rho=0.1),
    "sam with lora": use("pdu", sam_rho=0.1, lora=2),
    "lat": use("idk_dpo", lat_epsilon=0.5, lat_steps=2),
    "lat and sam": use("rmu", lat_epsilon=0.5, lat_steps=2, sam_rho=0.1),
    **{
        name: {"use": f"{ROOT}/examples/my_hooks.py:{name}", "params": SHORT, "localizer": "random"}
        for name in ("Projected", "Steered", "OwnReplies", "Rounds")
    },
    "lora in a mask": use("rmu", "random", lora=2, block=0),
}


def sweep_of(testbed, cases, **layout):
    return {
        "testbeds": [{"use": str(testbed), **layout}],
        "methods": list(cases.values()),
        "scorers": [{"use": "precision", "params": {"scores": "raw"}}],
        "objectives": ["precision", "localizer_auc"],
        "require": {},
    }


def run(testbed, cases, folder, emit=lambda _: None, **layout):
    """Run the cases in order on one new worker, as a reused Ray worker would."""
    plan, worker = plan_of(sweep_of(testbed, cases, **layout), folder), TrialWorker()
    with really_partitioned():
        for name, spec in zip(cases, plan.specs.values(), strict=True):
            reports = []
            worker.run(plan.testbed_of(spec).attempt(spec, save_to=folder / name), reports.append)
            emit((name, spec.key, reports[-1].values["loss"]))


@pytest.fixture(scope="module", params=["olmo2", *long("llama", "gpt_neox")])
def testbed(request, untouched, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp(request.param), untouched.encoder.tokenizer
    toy_model(request.param, vocab_size=len(tokenizer)).save_pretrained(folder / "start")
    tokenizer.save_pretrained(folder / "start")
    inject = QUICK["inject"] | {"lr": 0.01}
    return build(folder / "bed", model="start", pretrain=None, inject=inject).path


@pytest.fixture(scope="module")
def first(testbed):
    """Each case's trial id and last loss. Its weights are in the folder `first`."""
    found = []
    run(testbed, CASES, testbed.with_name("first"), found.append)
    return {name: rest for name, *rest in found}


@pytest.fixture(scope="module")
def withheld(testbed):
    folder = shutil.copytree(testbed, testbed.with_name("withheld"))
    (folder / "mask.safetensors").unlink()
    shutil.rmtree(folder / "pre")
    return folder


@pytest.mark.parametrize("case", CASES)
def test_a_trial_alone_and_without_the_truth_repeats_itself(
    testbed, first, withheld, tmp_path, case
):
    """Only oracles and `retrain` keep the mask and the pre-injection weights for a second run."""
    torch.manual_seed(12345)
    oracle = "oracle" in json.dumps(CASES[case]) or case == "retrain"
    run(testbed if oracle else withheld, {case: CASES[case]}, tmp_path)
    again, start = weights(tmp_path / case), weights(testbed / "model")
    torch.testing.assert_close(again, weights(testbed.with_name("first") / case), rtol=0, atol=0)
    assert any(not torch.equal(again[name], start[name]) for name in start)


def test_only_oracles_declare_themselves_so():
    for name, cls in (METHODS | LOCALIZERS).items():
        assert cls.oracle == name.startswith("oracle")


@pytest.mark.parametrize(("name", "cls"), (METHODS | LOCALIZERS).items())
def test_presets_and_spaces_are_valid(name, cls):
    assert cls.space or name == "oracle_revert"
    unpublished = ("oracle_revert", "cft", "cft_noconf", "refusal", "unlink", "retrain")
    unpublished += ("prune",)
    assert name in (*LOCALIZERS, *unpublished) or "paper" in cls.presets
    for preset, settings in getattr(cls, "presets", {}).items():
        assert settings.items() <= cls(preset=preset).model_dump().items()
    for key, values in cls.space.items():
        assert [getattr(cls(**{key: value}), key) for value in values] == list(values)


@pytest.mark.slow
@pytest.mark.parametrize("testbed", long("olmo2", "llama", "gpt_neox"), indirect=True)
def test_two_ranks_under_zero_3_equal_one(testbed, first, tmp_path):
    found = []
    launch(partial(run, testbed, CASES, tmp_path, ranks=2, zero=3, micro_batch=2), 2, found.append)
    start = weights(testbed / "model")
    for name, _, loss in found:
        assert loss == pytest.approx(first[name][1], rel=1e-4) if loss else not first[name][1]
        one, two = weights(testbed.with_name("first") / name), weights(tmp_path / name)
        change, gap = (
            torch.cat([(one[key] - other[key]).flatten() for key in one]) for other in (start, two)
        )
        # Adam makes a whole step of a gradient that is only rounding, such as a key's bias has.
        assert (gap.abs() > 0.01 * change.abs().max()).sum() <= 0.005 * (change != 0).sum(), name
    assert len(found) == len(CASES)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("testbed", ["olmo2"], indirect=True)
def test_rays_reused_workers_give_the_same_weights(testbed, first, tmp_path):
    sweep = sweep_of(testbed, dict(reversed(CASES.items()))) | {"keep_weights": "all"}
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    lacuna("sweep", "sweep.yaml", "--out", "run", cwd=tmp_path)
    assert set(load_results(tmp_path / "run")["status"]) == {"done"}
    for name, (trial_id, _) in first.items():
        expected = weights(testbed.with_name("first") / name)
        found = weights(tmp_path / "run" / "weights" / trial_id)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("testbed", ["olmo2"], indirect=True)
def test_every_loss_keeps_within_any_localizers_mask(testbed, tmp_path):
    pattern = {"pattern": "*.0.mlp.*"}
    takers = [name for name, cls in METHODS.items() if cls.takes_localizer]
    cases = {name: use(name, "layers", pattern) for name in takers}
    run(testbed, cases | {f"{n} lora": use(n, "layers", pattern, lora=2) for n in LOSSES}, tmp_path)
    start = weights(testbed / "model")
    for folder in tmp_path.iterdir():
        moved = [name for name, w in weights(folder).items() if not torch.equal(w, start[name])]
        assert moved and all(".0.mlp." in name for name in moved), folder.name
