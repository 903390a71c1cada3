"""Every use of PyTorch's private API. tests/test_internals.py checks each one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


def flatten_arguments(*arguments: Any) -> list[Any]:
    return tree_leaves(arguments)


def call_without_override(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a torch function without going through a tensor subclass's `__torch_function__`."""
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs or {})


def has_onednn_linear() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(states: Tensor, weight: Tensor) -> Tensor:
    """Return `states @ weight.T` by oneDNN. The public `to_mkldnn` copies, and is slower."""
    return torch.ops.mkldnn._linear_pointwise(states, weight, None, "none", [], "")


def offset_in_file(tensor: Tensor) -> int:
    """Return where a tensor that `torch.load` put on the meta device starts in its file."""
    start = tensor.untyped_storage()._checkpoint_offset or 0
    return start + int(tensor.storage_offset()) * tensor.element_size()
