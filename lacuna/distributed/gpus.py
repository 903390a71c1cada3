"""Refuses to compute on the CPU where a GPU was meant."""

import os
from pathlib import Path

import torch

from lacuna.common.errors import WorkError

_DEVICES = Path("/dev")


def require_gpu(claim: str, way_out: str) -> None:
    """Raise an error that names the cause, unless PyTorch can use a GPU.

    The message starts with `claim`, and `way_out` is how the user asks for the CPU.
    """
    if not torch.cuda.is_available():
        raise WorkError(f"{claim}, but {_cause()}; to use the CPU, set {way_out}")


def refuse_unusable_gpu() -> None:
    """Raise if a CUDA build of PyTorch cannot use the NVIDIA GPUs that this process may open."""
    # CUDA reads no further than the first entry that names no device.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    hidden = not (first.isdigit() or first.startswith(("GPU-", "MIG-")))
    # SLURM leaves the files of other jobs' GPUs in place, and denies access to them.
    present = any(os.access(file, os.R_OK | os.W_OK) for file in _DEVICES.glob("nvidia[0-9]*"))
    if torch.version.cuda and present and not hidden:
        require_gpu("this machine has an NVIDIA GPU", 'CUDA_VISIBLE_DEVICES=""')


def _cause() -> str:
    build = f"PyTorch {torch.__version__}"
    if not (torch.version.cuda or torch.version.hip):
        return f"{build} is built for CPUs only"
    try:
        torch.cuda.init()  # unlike `is_available`, this raises the driver's own error
    except (AssertionError, RuntimeError) as error:
        build += f" for CUDA {torch.version.cuda}" if torch.version.cuda else ""
        return f"{build} cannot start it: {' '.join(str(error).split()).rstrip('.')}"
    return f"{build} does not find it"
