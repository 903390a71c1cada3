"""Where a job runs: its device, its ranks and their process group."""

import ctypes
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Self, TypeVar

import torch
import torch.distributed as dist
from pydantic import Field, model_validator

from lacuna.settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_T = TypeVar("_T")


class Layout(Settings):
    """How the work is spread. None of it changes the result beyond rounding."""

    ranks: Annotated[int, Field(ge=1)] = 1
    zero: Annotated[int, Field(ge=0, le=3)] = 0
    micro_batch: Annotated[int, Field(ge=1)] | None = None
    """The most rows in one forward pass of one rank."""
    offload: bool = False
    """Keep the master weights and the optimiser's state in main memory."""
    activation_checkpointing: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.offload and not self.zero:
            raise ValueError("offload needs a ZeRO stage of at least 1; set `zero`")
        return self


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def compute_dtype() -> torch.dtype:
    """The dtype of forward and backward passes in training. Master weights are always fp32."""
    return torch.bfloat16 if device().type == "cuda" else torch.float32


def join(
    rank: int,
    ranks: int,
    rendezvous: Path | dist.Store,
    local_rank: int = 0,
    interface: str = "lo0" if sys.platform == "darwin" else "lo",
) -> None:
    """Join the process group that meets through `rendezvous`, for this process's life.

    A file, unlike a port, cannot clash with another trial and needs no DNS lookup.
    """
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(local_rank))
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, interface)
    on_gpu = device().type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device())
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=dist.FileStore(str(rendezvous), ranks)
        if isinstance(rendezvous, Path)
        else rendezvous,
        rank=rank,
        world_size=ranks,
    )


_own_rendezvous: list[tempfile.TemporaryDirectory[str]] = []


def place() -> tuple[int, int]:
    """This process's rank, and the rank count. A process outside any group forms one alone."""
    if not dist.is_initialized():
        _own_rendezvous.append(tempfile.TemporaryDirectory(prefix="lacuna-"))
        join(0, 1, Path(_own_rendezvous[-1].name) / "rendezvous")
    return dist.get_rank(), dist.get_world_size()


def from_first(value: _T) -> _T:
    """Rank 0's `value` on every rank. GPUs may round apart, but ranks must agree on a mask."""
    box = [value]
    if place()[1] > 1:
        dist.broadcast_object_list(box)
    return box[0]


def total(value: float) -> float:
    """The sum of `value` over the ranks."""
    place()
    tensor = torch.tensor(value, dtype=torch.float64, device=device())
    dist.all_reduce(tensor)
    return tensor.item()


def tune_process() -> None:
    """Set up a process that exists to be one rank."""
    # The thread count changes rounding, so it must not depend on how a trial was launched.
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    keep_freed_memory()


def keep_freed_memory(*, one_heap: bool = False) -> None:
    """By default each freed tensor goes back to the kernel and is paged in again.

    A thread's own heap does so whatever its settings, which `one_heap` avoids.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        if one_heap:
            libc.mallopt(_M_ARENA_MAX, 1)
