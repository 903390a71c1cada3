"""A GPU that PyTorch cannot use. The driver's error is made up, since no test machine has one."""

import pytest
import torch

from lacuna.common.errors import WorkError
from lacuna.distributed import gpus
from lacuna.distributed.launch import launch
from orchestrator.planning.hardware import this_machine

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.fixture
def old_driver(monkeypatch, tmp_path):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old\n(found version 12040).")

    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpus, "_DEVICES", tmp_path)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize("start", [this_machine, lambda: launch(print, 1, print)])
@pytest.mark.parametrize("visible", [None, "1,0", "GPU-8932f937"])
def test_an_old_driver_is_named_before_any_work(old_driver, monkeypatch, start, visible):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    cause = r'CUDA 13\.0 cannot start it: .* too old \(found version 12040\); .*DEVICES=""'
    with pytest.raises(WorkError, match=cause):
        start()


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_hiding_the_gpus_asks_for_the_cpu(old_driver, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert not this_machine().gpus


def test_a_machine_without_a_device_uses_the_cpu(old_driver, tmp_path):
    (tmp_path / "nvidia0").rename(tmp_path / "nvidiactl")
    assert not this_machine().gpus


def test_a_cpu_build_uses_the_cpu_unless_it_was_given_a_gpu(old_driver, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert not this_machine().gpus
    with pytest.raises(WorkError, match="built for CPUs only"):
        gpus.require_gpu("it has a GPU", "none")
