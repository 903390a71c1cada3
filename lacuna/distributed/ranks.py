"""The device, the process group and the collectives of a job."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lacuna.common.environment import environment
from lacuna.common.errors import Diverged, InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_T = TypeVar("_T")
_U = TypeVar("_U")

CPU = torch.device("cpu")
BUCKET = 100_000_000
"""The most weights that ZeRO reduces, prefetches or updates at once."""
_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
_TIMEOUT = timedelta(days=1)
"""Rank 0 may save or upload for longer than NCCL's default. Sweeps detect hangs themselves."""


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return CPU


def compute_dtype() -> torch.dtype:
    """Return the dtype of training's forward and backward passes. Master weights are fp32."""
    return torch.float32 if device() == CPU else torch.bfloat16


def to_device(values: Any, to: torch.device) -> torch.Tensor:
    """Copy numbers or a CPU tensor to a device, without synchronising with it."""
    return torch.as_tensor(values).to(to, non_blocking=True)


def join(
    rank: int,
    ranks: int,
    rendezvous: Path | dist.Store,
    local_rank: int = 0,
    interface: str = "lo0" if sys.platform == "darwin" else "lo",
) -> None:
    """Join a process group for the life of this process.

    A file rendezvous, unlike a port, cannot clash with another trial and needs no DNS lookup.
    """
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(local_rank))
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, interface)
    on_gpu = device().type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device())
    store = dist.FileStore(str(rendezvous), ranks) if isinstance(rendezvous, Path) else rendezvous
    backend = "nccl" if on_gpu else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=_TIMEOUT)


@contextmanager
def alone() -> Iterator[None]:
    """Be a job of one rank within the block, and leave the caller's process as it was.

    A process group or a `LOCAL_RANK` that stayed would make a later `Trainer` run as distributed.
    """
    with ExitStack() as undo:
        undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        _avoid_cudnn_attention()
        if not dist.is_initialized():
            undo.enter_context(environment({name: os.environ.get(name) for name in _VARIABLES}))
            undo.callback(setattr, sys, "excepthook", sys.excepthook)
            undo.callback(lambda: dist.is_initialized() and dist.destroy_process_group())
        yield


def rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, also outside any process group."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def _is_distributed() -> bool:
    return rank_and_world_size()[1] > 1


def broadcast(value: _T) -> _T:
    """Return rank 0's `value` on every rank."""
    box = [value]
    if _is_distributed():
        dist.broadcast_object_list(box)
    return box[0]


def broadcast_tensors(tensors: Iterable[torch.Tensor]) -> None:
    """Overwrite tensors on the device with rank 0's."""
    if _is_distributed():
        for tensor in tensors:
            dist.broadcast(tensor.detach(), 0)


def is_rank_zero() -> bool:
    return rank_and_world_size()[0] == 0


def barrier() -> None:
    """Wait for all ranks in our own process group, whose timeout is longer than DeepSpeed's."""
    any_rank(False)


def shard(items: Sequence[_T]) -> Sequence[_T]:
    """Return this rank's items of a round-robin split."""
    rank, world_size = rank_and_world_size()
    return items[rank::world_size]


def all_gather(compute: Callable[[], _T]) -> list[_T]:
    """Return each rank's result of `compute`. `Diverged` and `InputError` reach all ranks."""
    if not _is_distributed():
        return [compute()]
    results: list[Any] = [None] * dist.get_world_size()
    try:
        local: Any = compute()
    except (Diverged, InputError) as error:
        local = error
    dist.all_gather_object(results, local)
    for result in results:
        if isinstance(result, Diverged | InputError):
            raise result
    return results


def map_sharded(items: Sequence[_T], compute: Callable[[Sequence[_T]], Sequence[_U]]) -> list[_U]:
    """Let each rank compute the results of its shard, and return all of them in order."""
    parts = all_gather(lambda: compute(local) if (local := shard(items)) else [])
    return [parts[index % len(parts)][index // len(parts)] for index in range(len(items))]


def any_rank(condition: bool) -> bool:
    """Return whether `condition` holds on at least one rank."""
    return bool(all_reduce_sum(torch.tensor(float(condition))))


def all_reduce_sum(values: torch.Tensor) -> torch.Tensor:
    """Return the sum of a tensor over the ranks, on the device that it came from."""
    if not _is_distributed():
        return values
    total = values.to(device(), copy=True)  # NCCL reduces only GPU tensors
    dist.all_reduce(total)
    return total.to(values.device)


def setup_process() -> None:
    """Set up the threads, kernels, allocator and garbage collector of a rank's process."""
    # The thread count changes rounding, so it must not depend on how a trial was launched.
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    _avoid_cudnn_attention()
    keep_freed_memory(one_heap=True)  # in a sweep, a trial runs in a thread
    # Every fit ends with a collection, which would spend 0.3 s on the imported modules.
    gc.collect()
    gc.freeze()


def _avoid_cudnn_attention() -> None:
    """Leave attention to the flash and memory-efficient kernels, which take any shape at once.

    PyTorch prefers cuDNN on H100 and B200. That builds a plan for each new shape, and our shapes
    change at nearly every call (pytorch issue 155958).
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def keep_freed_memory(*, one_heap: bool = False) -> None:
    """Make glibc reuse the memory of freed tensors, so that it is not paged in again.

    Per-thread heaps ignore these settings, so threaded code needs `one_heap`.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        if one_heap:
            libc.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """Give the memory of freed tensors back to the system, from the heaps of all threads."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
