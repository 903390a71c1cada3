"""Layouts for given machines, estimates, and the cluster files."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml
from commands import ROOT, lacuna
from ray.autoscaler._private.util import prepare_config, validate_config
from transformers import AutoConfig

from lacuna import InputError
from orchestrator import sweep_file
from orchestrator.estimates import memory
from orchestrator.hardware import GB, Node
from orchestrator.placing import place
from orchestrator.tuning.cluster import reach
from orchestrator.tuning.workers import FirstRank

SHAPES = {
    1.5e6: (128, 1280, 2, 1536),
    1.48e9: (2048, 8192, 16, 100352),
    7.3e9: (4096, 11008, 32, 100352),
}
H100S = Node(cpus=64, gpus=8, card=80 * GB)


def bed(weights, **keys):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size")
    config = AutoConfig.for_model("olmo2", **dict(zip(names, SHAPES[weights], strict=True)))
    return SimpleNamespace(
        key="testbeds[0]",
        use=sweep_file.TestbedUse.parse({"use": "bed", **keys}, "s.yaml"),
        testbed=SimpleNamespace(manifest=SimpleNamespace(n_params=weights)),
        preview=SimpleNamespace(model=SimpleNamespace(config=config)),
    )


def placed(weights, nodes, **keys):
    return place(bed(weights, **keys), nodes, "s.yaml", "the cluster")


@pytest.mark.parametrize(
    ("weights", "nodes", "keys", "expected"),
    [
        (1.5e6, [Node(2)], {"auto": True}, "1 rank, CPU, ZeRO-0"),
        (1.5e6, [H100S], {}, "1 rank, 1 GPU each, ZeRO-0"),
        (1.5e6, [H100S], {"gpus": 0, "ranks": 20}, "20 ranks, CPU, ZeRO-0"),
        (1.5e6, [H100S], {"auto": True}, "1 rank, 0.125 GPU each, ZeRO-0"),
        (1.48e9, [H100S], {"auto": True}, "1 rank, 1 GPU each, ZeRO-0"),
        (7.3e9, [H100S], {"auto": True}, "4 ranks, 1 GPU each, ZeRO-3"),
        (7.3e9, [H100S], {"zero": "auto", "ranks": 8}, "8 ranks, 1 GPU each, ZeRO-3"),
        (7.3e9, [replace(H100S, gpus=1)], {"auto": True}, "1 rank, 1 GPU each, ZeRO-2, offload"),
    ],
)
def test_auto_takes_the_cheapest_layout_that_fits(weights, nodes, keys, expected):
    assert str(placed(weights, nodes, **keys)).startswith(expected)


def test_the_estimate_for_7b_on_four_ranks_by_hand():
    layout = {"ranks": 4, "zero": 3}
    state, whole = 7.3e9 * (2 + 2 + 16) / 4, 2 * 7.3e9 * 2
    activations = 8 * 64 * 32 * 2 * (16 * 4096 + 4 * 11008) + 8 * 16 * 100352 * 12
    found = memory(bed(7.3e9, **layout), placed(7.3e9, [H100S], **layout))
    assert found.card == pytest.approx(1.5 * GB + state + whole + activations)


@pytest.mark.parametrize(
    ("weights", "nodes", "keys", "cause"),
    [
        (1.5e6, [Node(2)], {"gpus": 0.5}, r"testbeds\[0\].gpus: the cluster has no GPU"),
        (1.5e6, [replace(H100S, count=2)], {"ranks": 17}, "but the cluster can hold 16"),
        (7.3e9, [Node(8, 1, 16 * GB)], {"auto": True}, "nothing fits a card of 16.0 GB"),
        (7.3e9, [Node(8, 1)], {"auto": True}, "give each GPU node type a CARD_GB"),
        (1.5e6, [H100S], {"gpus": 0.5, "ranks": 2}, "a fraction needs ranks: 1"),
        (1.5e6, [H100S], {"offload": True}, "offload needs a ZeRO stage"),
    ],
)
def test_what_can_never_run_is_refused(weights, nodes, keys, cause):
    with pytest.raises(InputError, match=cause):
        placed(weights, nodes, **keys)


def test_a_fraction_of_a_gpu_reaches_ray():
    request = FirstRank.default_resource_request({"ranks": 1, "gpus": 0.25})
    assert request.bundles == [{"CPU": 1, "GPU": 0.25}]


@pytest.mark.parametrize("file", ["cluster.yaml", "examples/on-premises.yaml"])
def test_the_cluster_files_meet_rays_schema_and_keep_the_dashboard_private(file):
    config = prepare_config(yaml.safe_load((ROOT / file).read_text()))
    validate_config(copy.deepcopy(config))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    for node in ("head", "worker"):
        setup = " ".join(config[f"{node}_setup_commands"])
        assert "constraints.txt ~/lacuna-sweep" in setup
        assert "ray-wheels" not in setup
    with pytest.raises(Exception, match="max_wokers"):
        validate_config(config | {"max_wokers": 1})


def test_the_aws_cluster_is_planned_for_before_any_worker_is_up():
    nodes = reach(yaml.safe_load((ROOT / "cluster.yaml").read_text()), [Node(0)])
    assert placed(1.48e9, nodes, auto=True).layout.ranks == 1
    assert placed(7.3e9, nodes, auto=True).layout.zero == 3
    with pytest.raises(InputError, match="can hold 16"):
        placed(7.3e9, nodes, ranks=32)


def test_a_dry_run_counts_and_estimates_and_writes_nothing(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "testbeds: [tiny, {use: small, ranks: 5000}]\nseeds: [0, 1]\nkeep_weights: all\n"
        "search: {kind: optuna, samples: 5}\n"
        "methods: {use: npo, params: {lr: {log: [1e-5, 1e-3]}}}"
    )
    shown = lacuna("sweep", "s.yaml", "--dry-run", cwd=tmp_path).stdout
    assert shown.startswith("s: 20 trials\n  tiny: 10 trials")
    weights = (ROOT / "testbeds/embedded/tiny/model/model.safetensors").stat().st_size
    assert f"{int(10 * weights / 2**20)}." in shown.splitlines()[3]
    assert "of main memory for each rank" in shown
    assert "5000 ranks need a CPU each" in shown
    assert [each.name for each in tmp_path.iterdir()] == ["s.yaml"]
