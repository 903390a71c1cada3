"""How much of its GPU's memory a rank may use."""

import torch

from lacuna.distributed import ranks

_share = 1.0


def set_gpu_share(gpus: float) -> None:
    """Record the GPUs of this rank, which are a fraction if several trials share one."""
    global _share
    _share = min(gpus, 1.0) or 1.0


def gpu_capacity() -> float:
    """Return the bytes that this rank's tensors may take in all, beside other processes'."""
    device = ranks.device()
    unused, total = torch.cuda.mem_get_info(device)
    return min(_share * total, unused + torch.cuda.memory_reserved(device))


def gpu_free() -> float:
    """Return the bytes that are left for new tensors."""
    return max(0, gpu_capacity() - torch.cuda.memory_allocated(ranks.device()))
