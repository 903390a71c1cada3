"""Layouts for given machines, estimates, and the cluster files."""

import copy
import re
import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from transformers import AutoConfig

from lacuna import InputError, Term
from lacuna.common.parallel import ParallelConfig
from lacuna.modeling.encoding import Example
from orchestrator.config import sweep_file
from orchestrator.config.spec import Placement
from orchestrator.planning.estimates import memory
from orchestrator.planning.hardware import GB, Node
from orchestrator.planning.placement import memory_warning, place, with_idle_cores
from orchestrator.planning.workload import Training, Workload
from orchestrator.ray_tune.nodes import possible_nodes
from orchestrator.ray_tune.workers import RankZero
from tests.support.commands import ROOT, lacuna
from tests.support.models.chat_models import write_chat_model
from tests.support.plans import plan_of
from tests.support.probe_sets import write_rwku, write_tofu

SHAPES = {
    1.5e6: (128, 1280, 2, 1536),
    1.48e9: (2048, 8192, 16, 100352),
    7.3e9: (4096, 11008, 32, 100352),
}
H100S = Node(cpus=64, gpus=8, gpu_memory=80 * GB)


@cache
def planned():
    return plan_of({"testbeds": ["tiny"], "methods": ["simnpo"]}).testbeds[0]


def sized_testbed(weights, workload=None, **keys):
    """The rows of `tiny` and the default scorers, on a model of another shape."""
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size")
    config = AutoConfig.for_model("olmo2", **dict(zip(names, SHAPES[weights], strict=True)))
    return SimpleNamespace(
        key="testbeds[0]",
        label="bed",
        dtype="bfloat16",
        scoring=planned().scoring,
        workload=workload or planned().workload,
        use=sweep_file.TestbedUse.parse({"use": "bed", **keys}, "s.yaml"),
        manifest=SimpleNamespace(n_params=weights, dtype="bfloat16"),
        preview=SimpleNamespace(model=SimpleNamespace(config=config)),
    )


def placed(weights, nodes, **keys):
    return place(sized_testbed(weights, **keys), nodes, "s.yaml", "the cluster")


@pytest.mark.parametrize(
    ("weights", "nodes", "keys", "expected"),
    [
        (1.5e6, [Node(2)], {"auto": True}, "1 rank, CPU, ZeRO-0"),
        (1.5e6, [H100S], {}, "1 rank, 1 GPU each, ZeRO-2"),
        (1.5e6, [H100S], {"gpus": 0, "ranks": 20}, "20 ranks, CPU, ZeRO-0"),
        (1.5e6, [H100S], {"auto": True}, "1 rank, 0.125 GPU each, ZeRO-2"),
        (1.48e9, [H100S], {"auto": True}, "1 rank, 0.5 GPU each, ZeRO-2"),
        (7.3e9, [H100S], {"auto": True}, "2 ranks, 1 GPU each, ZeRO-2, activation checkpointing"),
        (7.3e9, [replace(H100S, gpu_memory=44 * GB)], {}, "4 ranks, 1 GPU each, ZeRO-3"),
        (7.3e9, [H100S], {"ranks": 1}, "1 rank, 1 GPU each, ZeRO-2"),
        (7.3e9, [H100S], {"zero": "auto", "ranks": 8}, "8 ranks, 1 GPU each, ZeRO-2"),
        (7.3e9, [replace(H100S, gpus=1)], {"auto": True}, "1 rank, 1 GPU each, ZeRO-2, offload"),
    ],
)
def test_auto_takes_the_cheapest_layout_that_fits(weights, nodes, keys, expected):
    assert str(placed(weights, nodes, **keys)) == expected


def test_the_estimate_for_7b_on_four_ranks_by_hand():
    """Rank 0 gets two rows of 6 inputs that share 3, and have 2 answer tokens each."""
    rows = [Example((1, 2, 3, last, 5), (6, 7)) for last in range(8)]
    large = sized_testbed(7.3e9, Workload([Training([Term(rows, 8)])], rows, ()))
    state, buffers = 7.3e9 * (2 + 16) / 4, 4 * 1e8 + 6 * 100352 * 4096
    blocks = 32 * (9 * (2 * (4 * 11008 + 6 * 4096) + 8 * 4096) + 12 * 2 * 3 * 4096)
    found = memory(large, Placement(ParallelConfig(ranks=4, zero=3), 1))
    assert found.gpu == pytest.approx(GB + state + buffers + blocks + 12 * 4 * 100352)


@pytest.mark.parametrize(
    ("weights", "layout", "gpu_memory"),
    [
        (7.3e9, ParallelConfig(ranks=4, zero=3), 44),
        (1.48e9, ParallelConfig(zero=2, offload=True), 24),
    ],
)
def test_the_published_sizes_fit_their_gpus_with_a_tenth_to_spare(weights, layout, gpu_memory):
    assert memory(sized_testbed(weights), Placement(layout, 1)).gpu < 0.9 * gpu_memory * GB


def test_main_memory_is_checked_against_the_node():
    one, keys = Node(8, 1, 80 * GB, memory=64 * GB), {"zero": 2, "offload": True}
    warning = memory_warning(sized_testbed(7.3e9), placed(7.3e9, [one], **keys), [one])
    assert warning.endswith("of main memory on one node, which has 64.0 GB")
    with pytest.raises(InputError, match="of main memory on one node"):
        placed(7.3e9, [one], auto=True)


def test_ranks_that_fit_one_node_must_share_it():
    nodes = [Node(8, 1, 44 * GB, count=8), Node(192, 8, 44 * GB)]
    assert [placed(1.5e6, nodes, ranks=count).one_node for count in (8, 9)] == [True, False]
    config = {"ranks": 4, "gpus": 1, "cpus": 1, "one_node": True}
    assert RankZero.default_resource_request(config).strategy == "STRICT_PACK"


@pytest.mark.parametrize(
    ("weights", "trials", "memory_gb", "threads"),
    [
        (1.48e9, 1, 999, 16),
        (1.48e9, 5, 999, 3),
        (1.48e9, 50, 999, 1),
        (1.48e9, 50, 80, 8),
        (1.5e6, 1, 999, None),
    ],
)
def test_trials_of_a_large_model_divide_the_cores(monkeypatch, weights, trials, memory_gb, threads):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    machine = Node(16, memory=memory_gb * GB)
    assert (
        with_idle_cores(
            sized_testbed(weights), Placement(ParallelConfig(), 0), machine, trials
        ).threads
        == threads
    )


@pytest.mark.parametrize(
    ("weights", "nodes", "keys", "cause"),
    [
        (1.5e6, [Node(2)], {"gpus": 0.5}, r"testbeds\[0\].gpus: the cluster has no GPU"),
        (1.5e6, [replace(H100S, count=2)], {"ranks": 17}, "but the cluster can hold 16"),
        (7.3e9, [Node(8, 1, 16 * GB)], {"auto": True}, "nothing fits a GPU of 16.0 GB"),
        (7.3e9, [Node(8, 1)], {"auto": True}, "give each GPU node type a CARD_GB"),
        (1.5e6, [H100S], {"gpus": 0.5, "ranks": 2}, "a fraction needs ranks: 1"),
        (1.5e6, [H100S], {"offload": True}, "offload needs a ZeRO stage"),
    ],
)
def test_what_can_never_run_is_refused(weights, nodes, keys, cause):
    with pytest.raises(InputError, match=cause):
        placed(weights, nodes, **keys)


def test_a_fraction_of_a_gpu_reaches_ray():
    request = RankZero.default_resource_request(
        {"ranks": 1, "gpus": 0.25, "cpus": 1, "one_node": True}
    )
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
    mounted = {Path(each).name for each in config["file_mounts"].values()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    linked = {link.resolve().name for link in (ROOT / "lacuna").iterdir() if link.is_symlink()}
    assert mounted == {
        *packages,
        *linked,
        "pyproject.toml",
        "constraints.txt",
        "README.md",
        "LICENSE",
    }
    with pytest.raises(Exception, match="max_wokers"):
        validate_config(config | {"max_wokers": 1})


def test_the_aws_cluster_is_planned_for_before_any_worker_is_up():
    nodes = possible_nodes(yaml.safe_load((ROOT / "cluster.yaml").read_text()), [Node(0)])
    assert str(placed(1.48e9, nodes, auto=True)) == "1 rank, 1 GPU each, ZeRO-2"
    assert str(placed(7.3e9, nodes, auto=True)) == "4 ranks, 1 GPU each, ZeRO-3"
    with pytest.raises(InputError, match="can hold 14"):
        placed(7.3e9, nodes, ranks=32)


def test_zero_2_with_offload_holds_18_bytes_a_weight_in_main_memory():
    """These are the master weights, their bf16 copy, two moments and the gradients."""
    testbed, layouts = sized_testbed(7.3e9), ({"offload": True}, {})
    one, other = (memory(testbed, Placement(ParallelConfig(zero=2, **k), 1)).main for k in layouts)
    assert one - other == pytest.approx((4 + 2 + 8 + 4) * 7.3e9)


def test_a_dry_run_counts_and_estimates_and_writes_nothing(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "testbeds: [tiny, {use: small, ranks: 5000}]\nseeds: [0, 1]\nkeep_weights: all\n"
        "search: {kind: optuna, samples: 5}\n"
        "methods: {use: npo, params: {lr: {log: [1e-5, 1e-3]}}}"
    )
    shown = lacuna("sweep", "s.yaml", "--dry-run", cwd=tmp_path).stdout
    assert shown.startswith("s: 20 trials\n  tiny: 10 trials")
    weights = (ROOT / "testbeds/embedded/tiny/model/model.safetensors").stat().st_size
    [megabytes] = re.findall(r"([\d.]+) MB of weights", shown.splitlines()[3])
    assert float(megabytes) == pytest.approx(10 * weights / 2**20, rel=0.01)
    assert "of main memory for each rank" in shown
    assert "5000 ranks need a CPU each" in shown
    assert [each.name for each in tmp_path.iterdir()] == ["s.yaml"]


@pytest.mark.parametrize("probes", ["rwku", "tofu", "one.csv"])
def test_a_target_without_retain_or_relearning_rows_has_an_estimate(untouched, tmp_path, probes):
    write_chat_model("qwen3", untouched.encoder.tokenizer, tmp_path / "chat")
    write_rwku(tmp_path / "rwku"), write_tofu(tmp_path / "tofu")
    (tmp_path / "one.csv").write_text("question,answer\nWho wrote Hamlet?,Shakespeare\n")
    keys = {"testbeds": [{"use": "chat", "probes": probes}], "methods": ["grad_ascent"]}
    [target] = plan_of(keys | {"require": {}}, tmp_path).testbeds
    for layout in (ParallelConfig(), ParallelConfig(ranks=8, zero=3, micro_batch=1)):
        assert GB < memory(target, Placement(layout, 1)).gpu < 2 * GB
