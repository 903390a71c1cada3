"""How much of its GPU's memory a rank may use."""

import torch

from lacuna.distributed import ranks


def gpu_capacity() -> float:
    """Return the bytes that this rank's tensors may take in all, beside other processes'."""
    device = ranks.device()
    unused, total = torch.cuda.mem_get_info(device)
    share = torch.cuda.get_per_process_memory_fraction(device)
    return min(share * total, unused + torch.cuda.memory_reserved(device))


def gpu_free() -> float:
    """Return the bytes that are left for new tensors."""
    return max(0, gpu_capacity() - torch.cuda.memory_allocated(ranks.device()))
