"""Every copy of a model is made here, so that a trial holds one model on the device.

A model that is not in use is *parked*: the values of its weights wait in their files or in main
memory, and each weight returns to the device when something first reads it. A parked model
therefore behaves like any other, and costs device memory only if it is used.
"""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from lacuna.distributed.ranks import CPU
from lacuna.modeling.types import CausalLM

_values = WeakIdKeyDictionary()
"""For each parked weight, a function that returns its value. Nothing writes to that value."""
_files = WeakIdKeyDictionary()
"""For each weight that came from a file, a function that maps it from there."""

_ATTRIBUTES = ("device", "dtype", "grad", "is_cpu", "is_cuda", "ndim", "requires_grad", "shape")
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in _ATTRIBUTES),
    *(Tensor.dim, Tensor.is_floating_point, Tensor.numel, Tensor.requires_grad_, Tensor.size),
}


class _Parked(nn.Parameter):
    """A weight with its shape, dtype and device but no values. Using it makes it a plain one."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func not in _METADATA:
            for argument in tree_leaves((args, kwargs)):
                if isinstance(argument, _Parked):
                    load_weight(argument)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        load_weight(self)
        return copy.deepcopy(self, memo)


def value_of(weight: Tensor) -> Tensor:
    """A weight's value for reading, on any device and in any dtype that holds it exactly."""
    return _values[weight]() if isinstance(weight, _Parked) else weight.detach()


@torch.inference_mode(False)
def load_weight(
    weight: Tensor, device: torch.device | None = None, dtype: torch.dtype | None = None
) -> None:
    """Give a weight memory of its own, by default on its own device and in its own dtype."""
    value = value_of(weight).to(device or weight.device, dtype or weight.dtype, copy=True)
    weight.__class__ = nn.Parameter
    weight.data = value
    _values.pop(weight, None)


def load(model: nn.Module) -> None:
    """Bring all of a model's parked weights back now."""
    for weight in model.parameters():
        if isinstance(weight, _Parked):
            load_weight(weight)


def park(model: nn.Module) -> None:
    """Free a model's memory on the device. Weights that equal their files need none elsewhere."""
    for weight in model.parameters():
        if isinstance(weight, _Parked):
            continue
        stored = _files.get(weight)
        if stored and torch.equal(stored().to(weight), weight):
            _park_weight(weight, stored)
        elif weight.dtype == torch.float32 and torch.equal(weight.bfloat16().float(), weight):
            assign(weight, weight.bfloat16())
        else:
            assign(weight, weight)


def assign(weight: Tensor, value: Tensor) -> None:
    """Park a weight with a new value, which the caller must not write to afterwards."""
    _park_weight(weight, value.detach().to(CPU).detach)


def park_on_files(model: nn.Module, files: Mapping[str, Tensor], device: torch.device) -> None:
    """Park a model that was just read from `files`, and make `device` its home."""
    for name, weight in model.named_parameters():
        # transformers renames some families' tensors on loading. Those stay in main memory.
        if name in files and files[name].shape == weight.shape:
            _files[weight] = partial(files.__getitem__, name)
        _park_weight(weight, _files.get(weight, weight.detach().detach), device)
    for name, buffer in model.named_buffers(remove_duplicate=False):
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, buffer.to(device))


def duplicate(model: CausalLM, dtype: torch.dtype | None = None) -> Any:
    """A parked copy of `model`, perhaps in a wider dtype. It parks `model` too."""
    park(model)
    twin = with_weights(model, lambda _name, weight: _placeholder(weight, weight.device, dtype))
    for weight, own in zip(model.parameters(), twin.parameters(), strict=True):
        _park_weight(own, _values[weight])
        if weight in _files:
            _files[own] = _files[weight]
    return twin


def with_weights(model: CausalLM, choose: Callable[[str, Tensor], Tensor]) -> Any:
    """A copy of a model's modules around the tensors that `choose(name, weight)` returns."""
    weights = {
        id(weight): nn.Parameter(choose(name, weight), weight.requires_grad)
        for name, weight in model.named_parameters()
    }
    return copy.deepcopy(model, weights)


def discard(model: nn.Module) -> None:
    """Free the weights of a model that must not be used again, even if something refers to it."""
    for weight in model.parameters():
        _park_weight(weight, _refuse)


def _refuse() -> Tensor:
    raise RuntimeError("this model was a snapshot of an earlier training step, and is gone")


def _park_weight(
    weight: Tensor, fetch: Callable[[], Tensor], device: torch.device | None = None
) -> None:
    weight.__class__ = nn.Parameter
    weight.data = _placeholder(weight, device or weight.device)
    weight.__class__ = _Parked
    _values[weight] = fetch


def _placeholder(like: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """One NaN in the shape of `like`, so that a read which skips loading cannot go unnoticed."""
    return torch.full((), torch.nan, dtype=dtype or like.dtype, device=device).expand(like.shape)
