"""A thread pool that spreads the work on a tensor over the cores, or runs it on the GPU."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from lacuna.distributed import ranks

_T = TypeVar("_T")
_U = TypeVar("_U")


@dataclass(frozen=True)
class WorkerPool:
    device: torch.device
    size: int
    executor: ThreadPoolExecutor

    def map(self, work: Callable[[_T], _U], items: Iterable[_T]) -> Iterator[_U]:
        """Yield the results in order. Only a few items are read ahead, which bounds the memory."""
        if self.size == 1:
            yield from map(work, items)
            return
        waiting: deque[Future[_U]] = deque()
        for item in items:
            waiting.append(self.executor.submit(work, item))
            if len(waiting) > 2 * self.size:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def run(self, work: Callable[[_T], object], items: Iterable[_T]) -> None:
        deque(self.map(work, items), maxlen=0)


@contextmanager
def worker_pool() -> Iterator[WorkerPool]:
    """Start as many threads as PyTorch would use, each of which runs single-threaded operations."""
    device, threads = ranks.device(), torch.get_num_threads()
    size = threads if device == ranks.CPU else 1
    ranks.keep_freed_memory(one_heap=size > 1)
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(size, initializer=torch.set_num_threads, initargs=(1,)) as executor:
            yield WorkerPool(device, size, executor)
    finally:
        torch.set_num_threads(threads)
