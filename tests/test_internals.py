"""Each private API of another library that we use. A failure means that the library changed it."""

import importlib
import inspect
import re
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import ray
import torch
from ray._common.usage import usage_lib
from ray._private import ray_constants, resource_and_label_spec, services
from ray.air.execution import ResourceManager
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.air.execution._internal.tracked_actor import TrackedActor
from ray.air.execution._internal.tracked_actor_task import TrackedActorTask
from ray.dashboard.modules.usage_stats import usage_stats_head
from ray.tune import tune
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial

from lacuna.modeling import packing, torch_internals
from lacuna.scorers import harness
from lacuna.training import engine
from orchestrator.ray_tune import ray_internals
from tests.support.commands import ROOT
from tests.support.models.toys import toy_model

ADAPTERS = {
    "torch": "lacuna/modeling/torch_internals.py",
    "ray": "orchestrator/ray_tune/ray_internals.py",
    "lm_eval": "scorers/harness.py",
}


def test_private_modules_are_imported_only_by_their_librarys_adapter():
    users = {
        (library, file.relative_to(ROOT).as_posix())
        for package in ("lacuna", "methods", "orchestrator", "scorers", "testbeds")
        for file in (ROOT / package).rglob("*.py")
        for library in re.findall(
            r"(?<!yield )(?:from|import) (\w+)[\w.]*\._[a-zA-Z]", file.read_text()
        )
    }
    assert users == set(ADAPTERS.items())


def test_torch_flattens_arguments_and_bypasses_a_subclass():
    class Refusing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_):
            raise AssertionError

    tensor = torch.ones(2).as_subclass(Refusing)
    assert torch_internals.flatten_arguments((1, [2]), {"a": (3,)}) == [1, 2, 3]
    assert torch_internals.call_without_override(torch.sum, (tensor,), None).item() == 2


def test_torch_multiplies_with_onednn_whatever_the_strides():
    left, right = torch.arange(6.0).view(2, 3), torch.arange(6.0).view(3, 2)
    assert torch_internals.onednn_linear(left, right.T).tolist() == [[10, 13], [28, 40]]
    assert torch_internals.onednn_linear(right.T, left).tolist() == [[10, 28], [13, 40]]


def test_torch_tells_where_a_tensor_lies_in_its_file(tmp_path):
    values = torch.arange(100, 110, dtype=torch.uint8)
    torch.save({"first": torch.zeros(7), "view": values[4:]}, tmp_path / "file.pt")
    start = torch_internals.offset_in_file(torch.load(tmp_path / "file.pt", "meta")["view"])
    assert list((tmp_path / "file.pt").read_bytes()[start:][:6]) == values[4:].tolist()


def test_transformers_calls_the_attention_that_its_config_names():
    model, layers = toy_model("llama"), []
    packed = SimpleNamespace(attend=lambda layer, query, *_, **__: layers.append(layer) or query)
    usual = model.config._attn_implementation
    with packing.packed_attention(model):
        model(torch.tensor([[1, 2]]), packed=packed)
    assert (layers, model.config._attn_implementation) == ([0, 1], usual)


def test_deepspeed_still_reads_the_switches_that_the_engine_sets():
    """test_fit.py checks `_zero_init_param`."""
    communication = importlib.import_module("deepspeed.comm.torch")
    assert "deepspeed.ops.__compatible_ops__" in inspect.getsource(communication.build_shm_op)
    assert communication.build_shm_op() is None
    assert "self.enable_backward_allreduce" in inspect.getsource(engine.deepspeed.DeepSpeedEngine)


def test_the_harness_reads_a_task_file_with_its_includes(tmp_path):
    (tmp_path / "base.yaml").write_text("dataset_path: json\ndataset_kwargs: {data_files: a.json}")
    (tmp_path / "task.yaml").write_text("include: base.yaml\ntask: mine")
    task = harness._read_task(tmp_path / "task.yaml")
    assert (task["task"], task["dataset_kwargs"]) == ("mine", {"data_files": f"{tmp_path}/a.json"})


def test_ray_keeps_to_loopback_only_while_it_is_patched(monkeypatch):
    """Nothing here opens a socket. test_sweep.py proves the effect in a network namespace."""
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    with ray_internals.loopback_only():
        assert not ray_constants.ENABLE_RAY_CLUSTER
    assert ray_constants.ENABLE_RAY_CLUSTER
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)


def test_ray_uses_the_names_and_options_that_we_rely_on():
    assert ray_internals.HEAD_RESOURCE == resource_and_label_spec.HEAD_NODE_RESOURCE_NAME
    assert ray_internals.BOOTSTRAP_CONFIG in inspect.getsource(usage_lib) + inspect.getsource(
        usage_stats_head
    )
    assert '"_temp_dir"' in inspect.getsource(ray.init)


def test_tune_calls_the_usage_tags_that_we_patch_and_gets_them_back():
    usual = tune.air_usage.tag_callbacks
    with ray_internals.without_usage_tags():
        assert tune.air_usage.tag_callbacks is not usual
    assert tune.air_usage.tag_callbacks is usual
    assert "air_usage.tag_callbacks(" in inspect.getsource(tune.run)


def test_tunes_trials_have_the_state_that_we_read():
    running, finished = (Trial("unregistered", stub=True) for _ in range(2))
    finished.set_status(Trial.TERMINATED)
    ray_internals.drop_finished(trials := [finished, running])
    assert trials == [running]
    assert "trials=self._trials" in inspect.getsource(TuneController.step)
    assert running.temporary_state.ray_actor is None
    assert not ray_internals.ran_out_of_memory(running)


def test_a_kill_by_rays_memory_monitor_reaches_tune_as_a_dead_actor():
    # A concrete resource manager would start a plain Ray, whose defaults reach out.
    manager, errors = RayActorManager(ResourceManager()), []
    task = TrackedActorTask(TrackedActor(0), on_error=lambda _actor, error: errors.append(error))
    killed = ray.exceptions.OutOfMemoryError("low on memory")
    with pytest.raises(RuntimeError, match="unexpected exception"):
        manager._actor_task_failed(task, killed)
    with ray_internals.surviving_memory_kills(), patch.object(manager, "_cleanup_actor"):
        manager._actor_task_failed(task, killed)
    assert "OutOfMemoryError" in str(*errors)
    assert not ray.is_initialized()
