"""Where a job runs: its device, its ranks and their process group."""

import ctypes
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import torch
import torch.distributed as dist
from pydantic import Field, model_validator

from lacuna.common.errors import Diverged, InputError
from lacuna.common.settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_T = TypeVar("_T")
_U = TypeVar("_U")

CPU = torch.device("cpu")
BUCKET = 100_000_000
"""The most weights that ZeRO sends, gathers ahead or updates at once, beside its lasting state."""
_TIMEOUT = timedelta(days=1)
"""Rank 0 may save or upload for longer than NCCL's ten minutes. A sweep finds hangs by itself."""


class ParallelConfig(Settings):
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

    def stage(self, *, on_gpu: bool) -> int:
        """The ZeRO stage that really runs.

        In bf16, DeepSpeed's stage 0 waits for the device twice for each tensor of each step, and
        its stage 1 holds every gradient twice. Stage 2 makes the same update without either.
        """
        return max(self.zero, 2) if on_gpu else self.zero


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return CPU


def compute_dtype() -> torch.dtype:
    """The dtype of forward and backward passes in training. Master weights are always fp32."""
    return torch.float32 if device() == CPU else torch.bfloat16


def to_device(values: Any, to: torch.device) -> torch.Tensor:
    """Numbers or a tensor from main memory on a device, without waiting for the device's work."""
    return torch.as_tensor(values).to(to, non_blocking=True)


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
        timeout=_TIMEOUT,
    )


_own_rendezvous: list[tempfile.TemporaryDirectory[str]] = []


def rank_and_world_size() -> tuple[int, int]:
    """This process's rank, and the rank count. A process outside any group forms one alone."""
    if not dist.is_initialized():
        _own_rendezvous.append(tempfile.TemporaryDirectory(prefix="lacuna-"))
        join(0, 1, Path(_own_rendezvous[-1].name) / "rendezvous")
    return dist.get_rank(), dist.get_world_size()


def broadcast(value: _T) -> _T:
    """Rank 0's `value` on every rank. GPUs may round apart, but ranks must agree on a mask."""
    box = [value]
    if _several():
        dist.broadcast_object_list(box)
    return box[0]


def _several() -> bool:
    return dist.is_initialized() and dist.get_world_size() > 1


def is_rank_zero() -> bool:
    return not _several() or dist.get_rank() == 0


def barrier() -> None:
    """Wait for all ranks. DeepSpeed's own process group would not wait as long as this one."""
    if _several():
        any_rank(0)


def shard(items: Sequence[_T]) -> Sequence[_T]:
    """This rank's items, when they are dealt among the ranks like cards."""
    return items[dist.get_rank() :: dist.get_world_size()] if _several() else items


def all_gather(compute: Callable[[], _T]) -> list[_T]:
    """What `compute` returns on each rank. If it diverges or refuses on one, all ranks raise."""
    if not _several():
        return [compute()]
    found: list[Any] = [None] * dist.get_world_size()
    try:
        own: Any = compute()
    except (Diverged, InputError) as error:
        own = error
    dist.all_gather_object(found, own)
    for result in found:
        if isinstance(result, Diverged | InputError):
            raise result
    return found


def map_sharded(items: Sequence[_T], compute: Callable[[Sequence[_T]], Sequence[_U]]) -> list[_U]:
    """One result for each item, on every rank, of which each rank computes only its share."""
    shares = all_gather(lambda: compute(own) if (own := shard(items)) else [])
    return [shares[at % len(shares)][at // len(shares)] for at in range(len(items))]


def any_rank(value: float) -> float:
    """The sum of `value` over the ranks."""
    return all_reduce_sum(torch.tensor(value, dtype=torch.float64)).item()


def all_reduce_sum(values: torch.Tensor) -> torch.Tensor:
    """The sum of a tensor over the ranks, on the device that it came from."""
    if not _several():
        return values
    own = values.to(device(), copy=True)  # NCCL adds up only what is on a GPU
    dist.all_reduce(own)
    return own.to(values.device)


def setup_process() -> None:
    """Set up a process that exists to be one rank."""
    # The thread count changes rounding, so it must not depend on how a trial was launched.
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    keep_freed_memory(one_heap=True)  # in a sweep, a trial runs in a thread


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
