"""How the ranks of a trial find each other."""

import socket
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import torch.distributed as dist

from lacuna.distributed import ranks


@dataclass(frozen=True)
class Rendezvous:
    """A file on a single machine, or a port on rank 0's node in a cluster."""

    count: int
    file: Path | None = None
    address: tuple[str, int] | None = None

    @classmethod
    def open(cls, count: int, scratch: str | None) -> tuple["Rendezvous", dist.Store | None]:
        """Create the rendezvous on rank 0, and the store that rank 0 joins with, if any."""
        if count == 1:
            return cls(count), dist.HashStore()
        if scratch:
            return cls(count, file=Path(scratch) / f"rendezvous-{uuid.uuid4().hex}"), None
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        host, port = listener.getsockname()[:2]
        options: dict[str, Any] = {"wait_for_workers": False, "master_listen_fd": listener.detach()}
        return cls(count, address=(host, port)), dist.TCPStore(host, port, count, True, **options)

    def join(self, rank: int, store: dist.Store | None) -> None:
        if self.address:
            store = store or dist.TCPStore(*self.address, self.count, False)
            ranks.join(rank, self.count, store, interface=_interface())
        else:
            ranks.join(rank, self.count, self.file or store or dist.HashStore())


def _interface() -> str:
    """Return the network interface over which Ray reaches this node."""
    ip = ray.util.get_node_ip_address()
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, listed in interfaces if ip in (a.address for a in listed)), "lo")
