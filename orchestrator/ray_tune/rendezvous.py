"""How the ranks of a trial find each other."""

import socket
import uuid
from dataclasses import dataclass
from pathlib import Path

import psutil
import ray
import torch.distributed as dist

from lacuna.distributed import ranks


@dataclass(frozen=True)
class Rendezvous:
    """Through a file on one machine, and on a cluster through a port of rank 0's node."""

    count: int
    file: Path | None = None
    address: tuple[str, int] | None = None

    @classmethod
    def open(cls, count: int, scratch: str | None) -> tuple["Rendezvous", dist.Store | None]:
        """Rank 0 calls this. It joins with the store, if there is one."""
        if count == 1:
            return cls(count), dist.HashStore()
        if scratch:
            return cls(count, file=Path(scratch) / f"rendezvous-{uuid.uuid4().hex}"), None
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        address = listener.getsockname()[:2]
        store = dist.TCPStore(
            address[0],
            address[1],
            count,
            True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return cls(count, address=address), store

    def join(self, rank: int, store: dist.Store | None) -> None:
        if self.address:
            store = store or dist.TCPStore(*self.address, self.count, False)
            ranks.join(rank, self.count, store, interface=_interface())
        else:
            ranks.join(rank, self.count, self.file or store or dist.HashStore())


def _interface() -> str:
    """The one over which Ray reaches this node."""
    own = ray.util.get_node_ip_address()
    found = psutil.net_if_addrs().items()
    return next((name for name, each in found if own in (a.address for a in each)), "lo")
