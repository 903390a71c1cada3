"""Classifies an exception as out of memory, a lost process, a full disk or bad input."""

import dis
import errno
import re

import torch
import torch.distributed as dist
from safetensors import SafetensorError

from lacuna.common.errors import Cause, NothingSeen, WorkError

_ERRNOS: dict[int | None, Cause] = {errno.ENOSPC: "disk", errno.EDQUOT: "disk"}
# PyTorch and safetensors report these failures only in their messages.
_LIBRARY_ERRORS = (RuntimeError, torch.AcceleratorError, dist.DistBackendError, SafetensorError)
_LIBRARY_MESSAGES: dict[Cause, str] = {
    "disk": f"os error ({errno.ENOSPC}|{errno.EDQUOT})|No space left on device",
    "memory": "DefaultCPUAllocator: can't allocate|(?i:cuda).*out of memory|std::bad_alloc",
    "lost": "gloo/transport",
}


def failure_cause(error: BaseException) -> Cause | None:
    """Return the cause of an error or of one that it wraps, or None if the code is at fault."""
    if isinstance(error, WorkError) and error.cause:
        return error.cause
    if isinstance(error, NothingSeen):
        return "input"
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return "memory"
    if isinstance(error, OSError) and error.errno in _ERRNOS:
        return _ERRNOS[error.errno]
    for cause, pattern in _LIBRARY_MESSAGES.items():
        if is_from_library(error) and re.search(pattern, str(error), re.DOTALL):
            return cause
    if isinstance(error, dist.DistError):
        return "lost"
    wrapped = error.__cause__ or error.__context__
    return failure_cause(wrapped) if wrapped else None


def is_from_library(error: BaseException) -> bool:
    """Return whether a library worded an error, and not a `raise` statement in other code."""
    trace = error.__traceback__
    if type(error) is not RuntimeError or not trace:
        return type(error) in _LIBRARY_ERRORS
    while trace.tb_next:
        trace = trace.tb_next
    frame = trace.tb_frame
    by_statement = dis.opname[frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return not by_statement or package in ("torch", "deepspeed")
