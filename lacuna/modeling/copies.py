"""Makes every copy of a model, so that a trial needs room for only one model on the device.

A model that is not in use is offloaded: its weights wait in their files or in main memory, and each
weight returns to the device when it is first read. An offloaded model behaves like any other.
On a GPU with room to spare, the weights wait on the GPU instead, where all copies share them.
"""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from lacuna.distributed import memory, ranks
from lacuna.distributed.ranks import CPU
from lacuna.modeling.torch_internals import call_without_override, flatten_arguments
from lacuna.modeling.types import CausalLM

_values = WeakIdKeyDictionary()
"""Maps each offloaded weight to a function that returns its value, which is never written to."""
_files = WeakIdKeyDictionary()
"""Maps each weight that came from a file to a function that memory-maps it again."""

_FIT_BYTES, _WAITING_MODELS, _SPARE = 20, 5, 4 << 30
"""The bytes a weight of a full fit, the most models that wait beside it, and room for a pass."""
_ATTRIBUTES = ("device", "dtype", "grad", "is_cpu", "is_cuda", "ndim", "requires_grad", "shape")
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in _ATTRIBUTES),
    *(Tensor.dim, Tensor.is_floating_point, Tensor.numel, Tensor.requires_grad_, Tensor.size),
}


class _OffloadedParameter(nn.Parameter):
    """A parameter with a shape, dtype and device, whose values are loaded on first use."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func not in _METADATA:
            for argument in flatten_arguments(args, kwargs):
                if isinstance(argument, _OffloadedParameter):
                    load_weight(argument)
        return call_without_override(func, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        load_weight(self)
        return copy.deepcopy(self, memo)


def value_of(weight: Tensor) -> Tensor:
    """Return a weight's value for reading, on any device and in any dtype that is exact."""
    return _values[weight]() if isinstance(weight, _OffloadedParameter) else weight.detach()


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
    """Load all of a model's offloaded weights now."""
    for weight in model.parameters():
        if isinstance(weight, _OffloadedParameter):
            load_weight(weight)


def waiting_place(model: nn.Module) -> torch.device:
    """Return where a model's weights wait while it is offloaded."""
    weights = list(model.parameters())
    if CPU in (device := weights[0].device, ranks.device()):
        return CPU
    need = sum(w.numel() * (_FIT_BYTES + _WAITING_MODELS * w.dtype.itemsize) for w in weights)
    return device if need + _SPARE <= memory.gpu_capacity() else CPU


def offload(model: nn.Module) -> None:
    """Free a model's memory, unless its GPU has room. What equals its file is not copied."""
    loaded = [w for w in model.parameters() if not isinstance(w, _OffloadedParameter)]
    stays = bool(loaded) and waiting_place(model) != CPU
    for weight in loaded:
        if stays:
            assign(weight, weight)
        elif (stored := _files.get(weight)) and torch.equal(stored().to(weight), weight):
            _offload_weight(weight, stored)
        elif weight.dtype == torch.float32 and torch.equal(weight.bfloat16().float(), weight):
            assign(weight, weight.bfloat16().to(CPU))
        else:
            assign(weight, weight.to(CPU))


def assign(weight: Tensor, value: Tensor) -> None:
    """Offload a weight with a new value, which the caller must not write to afterwards."""
    _offload_weight(weight, value.detach().detach)


def offload_to_files(model: nn.Module, files: Mapping[str, Tensor], device: torch.device) -> None:
    """Offload a model that was just read from `files`. Its weights will load on `device`."""
    for name, weight in model.named_parameters():
        # transformers renames some families' tensors on loading. Those stay in main memory.
        if name in files and files[name].shape == weight.shape:
            _files[weight] = partial(files.__getitem__, name)
        _offload_weight(weight, _files.get(weight, weight.detach().detach), device)
    for name, buffer in model.named_buffers(remove_duplicate=False):
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, buffer.to(device))


def duplicate(model: CausalLM, dtype: torch.dtype | None = None) -> CausalLM:
    """Offload `model`, and return an offloaded copy of it, optionally in a wider dtype."""
    if waiting_place(model) != CPU:  # the weights then cross to the GPU once, for all copies
        for weight in model.parameters():
            assign(weight, value_of(weight).to(weight.device))
    offload(model)
    clone = with_weights(model, lambda _name, weight: _placeholder(weight, weight.device, dtype))
    for weight, cloned in zip(model.parameters(), clone.parameters(), strict=True):
        _offload_weight(cloned, _values[weight])
        if weight in _files:
            _files[cloned] = _files[weight]
    return clone


def with_weights(model: CausalLM, make_weight: Callable[[str, Tensor], Tensor]) -> CausalLM:
    """Copy a model's modules, with the weights that `make_weight(name, weight)` returns."""
    weights = {
        id(weight): nn.Parameter(make_weight(name, weight), weight.requires_grad)
        for name, weight in model.named_parameters()
    }
    return copy.deepcopy(model, weights)


def discard(model: nn.Module) -> None:
    """Free the weights of a model that must not be used again, even if something refers to it."""
    for weight in model.parameters():
        _offload_weight(weight, _raise_discarded)


def _raise_discarded() -> Tensor:
    raise RuntimeError("this model was a snapshot of an earlier training step, and is gone")


def _offload_weight(
    weight: Tensor, fetch: Callable[[], Tensor], device: torch.device | None = None
) -> None:
    weight.__class__ = nn.Parameter
    weight.data = _placeholder(weight, device or weight.device)
    weight.__class__ = _OffloadedParameter
    _values[weight] = fetch


def _placeholder(like: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return one NaN, expanded to the shape of `like`, so that a stray read is noticed."""
    return torch.full((), torch.nan, dtype=dtype or like.dtype, device=device).expand(like.shape)
