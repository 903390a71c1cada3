"""Failures are classified by their type, and by text only where a library gives nothing else."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from lacuna import InputError
from lacuna.common.errors import WorkError
from lacuna.distributed import ranks
from lacuna.distributed.failures import failure_cause
from lacuna.distributed.launch import launch


def raised_by(work):
    with pytest.raises(Exception) as caught:
        work()
    return caught.value


def test_a_real_allocation_failure_and_a_real_full_disk(tmp_path):
    assert failure_cause(raised_by(lambda: torch.empty(1 << 50))) == "memory"
    assert failure_cause(raised_by(lambda: np.empty(1 << 50))) == "memory"
    assert failure_cause(raised_by(lambda: Path("/dev/full").write_text("x"))) == "disk"


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "memory"),
        (dist.DistBackendError("NCCL error: Cuda failure 2 'out of memory'"), "memory"),
        (dist.DistNetworkError("connection reset"), "lost"),
        (pickle.loads(pickle.dumps(WorkError("rank 1 died", "lost"))), "lost"),
        (WorkError("rank 1 died"), None),
        (RuntimeError("my buffer is out of memory"), None),
        (ValueError("No space left on device"), None),
    ],
)
def test_only_the_type_or_a_librarys_own_words_count(error, cause):
    assert failure_cause(error) == cause


@pytest.mark.parametrize("text", ["CUDA error: out of memory", "No space left on device"])
@pytest.mark.parametrize("kind", [RuntimeError, ValueError])
def test_a_plugin_that_raises_a_librarys_words_has_simply_failed(kind, text):
    def plugin():
        raise kind(text)

    assert failure_cause(raised_by(plugin)) is None


def test_a_wrapped_error_keeps_its_cause():
    def write():
        try:
            Path("/dev/full").write_text("x")
        except OSError:
            raise InputError("cannot be stored") from None

    assert failure_cause(raised_by(write)) == "disk"


def allocate_on_rank_1(_emit):
    if not ranks.is_rank_zero():
        torch.empty(1 << 50)


def test_the_cause_crosses_from_a_rank_to_its_launcher():
    error = raised_by(lambda: launch(allocate_on_rank_1, 2, print))
    assert (type(error), failure_cause(error)) == (WorkError, "memory")
