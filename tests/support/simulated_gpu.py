"""A GPU's rules without a GPU.

Tensors on the device `cpu:1` are computed on the CPU, but they may not meet tensors in main memory,
their bytes are added up, and each wait and copy is counted. The product takes its GPU paths there:
bf16, no NumPy, and few looks at which replies have ended. No CUDA kernel and no NCCL runs.
"""

import threading
import traceback
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.training import engine

DEVICE = torch.device("cpu", 1)

# These return a value to the host, or a tensor whose shape depends on values.
_WAITS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"),
    *("nonzero", "masked_select", "unique", "bincount", "multinomial", "__contains__"),
}
_MAY_MIX = {
    "copy_",
    "_foreach_copy_",
    "__set__",
    "to",
    "type_as",
    "_has_compatible_shallow_copy_type",
}
# Under autocast a CPU promotes the arguments of these, and CUDA does not.
_ONE_DTYPE = {"index_copy", "index_copy_", "index_add", "index_add_", "masked_scatter"}
_OWN = (Path(__file__).name, "/torch/")


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def _tensors(values):
    """The tensors within nested lists and dicts. PyTorch's `tree_leaves` is far slower."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
        elif isinstance(value, dict):
            found += _tensors(value.values())
    return found


def _caller():
    frames = traceback.walk_stack(None)
    frame, _ = next(f for f in frames if not any(o in f[0].f_code.co_filename for o in _OWN))
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}"


def _check_attention(query, key, value, attn_mask=None, *, enable_gqa=False, **_):
    """Only CUDA's flash kernel takes grouped heads, and it takes neither a mask nor fp32."""
    grouped = enable_gqa and query.shape[1] != key.shape[1]
    if grouped and (attn_mask is not None or query.dtype == torch.float32):
        raise RuntimeError("this attention would get CUDA's quadratic kernel")


class SimulatedGpu:
    def __init__(self, card):
        self.card, self.bytes, self.peak = card, 0, 0
        self.copied = Counter()
        """The weights that each line of code has copied between the host and the device."""
        self.waits = Counter()
        """How often each line of code has waited for the device."""
        self._held = set()
        self._lock = threading.RLock()
        self.making = False
        """Whether new tensors lie on the device, as they do within an operation on it."""

    def holds(self, tensor):
        return _storage(tensor)._cdata in self._held

    def take(self, tensor):
        storage = _storage(tensor)
        with self._lock:
            if (key := storage._cdata) not in self._held:
                self._held.add(key)
                self.bytes += storage.nbytes()
                self.peak = max(self.peak, self.bytes)
                weakref.finalize(storage, self._free, key, storage.nbytes())

    def _free(self, key, size):
        with self._lock:
            self._held.discard(key)
            self.bytes -= size

    def wait(self):
        self.waits[_caller()] += 1

    def copy(self, tensor):
        if tensor.dtype in (torch.float32, torch.bfloat16):  # token ids and scores are no weights
            self.copied[_caller()] += tensor.numel()

    @contextmanager
    def on(self, device):
        before, self.making = self.making, device
        try:
            yield
        finally:
            self.making = before


class _Operations(TorchDispatchMode):
    """Sees each kernel, also in the backward pass, and so each tensor that is made."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if self.gpu.making:
            old = {_storage(each)._cdata for each in _tensors([args, kwargs])}
            for each in _tensors([result]):
                if _storage(each)._cdata not in old:
                    self.gpu.take(each)
        return result


class _Calls(TorchFunctionMode):
    """Sees each call from Python, and applies CUDA's rules to it."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, kwargs or {}, getattr(func, "__name__", "")
        tensors = _tensors(args[:1] if name == "__deepcopy__" else [args, kwargs])
        if any(type(each) not in (Tensor, torch.nn.Parameter) for each in tensors) and types:
            return self._with_subclass(func, types, args, kwargs, tensors)
        there = [gpu.holds(each) for each in tensors]
        if func == Tensor.device.__get__ and there[0]:
            return DEVICE
        if func == Tensor.is_cpu.__get__:
            return not there[0]
        if name in ("to", "cpu") or (name == "as_tensor" and tensors):
            return self._move(name, args, kwargs)
        if name in ("numpy", "__array__") and there[0]:
            raise TypeError("a tensor on the device cannot become a NumPy array")
        self._check(name, args, kwargs, tensors, there)
        if asked := kwargs.get("device"):
            making = torch.device(asked) == DEVICE
            kwargs = kwargs | {"device": "cpu"} if making else kwargs
        else:
            making = any(there)
        with gpu.on(making):
            result = func(*args, **kwargs)
        if making and name in ("tensor", "as_tensor", "new_tensor", "__deepcopy__"):
            gpu.take(result)
            gpu.wait()  # for a copy from pageable memory
        return result

    def _with_subclass(self, func, types, args, kwargs, tensors):
        """A parked weight's own handler comes first, and must be seen too."""
        if func not in copies._METADATA:
            with self:
                for each in tensors:
                    if isinstance(each, copies._OffloadedParameter):
                        copies.load_weight(each)
        return self.__torch_function__(func, (), args, kwargs)

    def _check(self, name, args, kwargs, tensors, there):
        if not any(there):
            return
        on_host = [each for each, held in zip(tensors, there, strict=True) if not held]
        if name in _ONE_DTYPE and len({t.dtype for t in tensors if t.is_floating_point()}) > 1:
            raise RuntimeError(f"{name}: CUDA needs one dtype, also under autocast")
        if name == "scaled_dot_product_attention" and not _caller().startswith("sdpa_attention"):
            _check_attention(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            if not there[0]:
                raise RuntimeError("an index on the device meets a tensor in main memory")
            for index in indices:
                on_device = isinstance(index, Tensor) and self.gpu.holds(index)
                if isinstance(index, list | range | Tensor) and (
                    not on_device or index.dtype == torch.bool
                ):
                    self.gpu.wait()
        elif name == "copy_":
            if on_host:
                self.gpu.copy(args[1])
            if on_host and not kwargs.get("non_blocking"):
                self.gpu.wait()
        elif name not in _MAY_MIX and any(each.dim() and each.numel() for each in on_host):
            raise RuntimeError(f"{name}: tensors on the device meet tensors in main memory")
        if name in _WAITS:
            self.gpu.wait()

    def _move(self, name, args, kwargs):
        gpu, tensor, options = self.gpu, args[0], [*args[1:], *kwargs.values()]
        target, dtype = (False if name == "cpu" else gpu.holds(tensor)), tensor.dtype
        for option in options:
            if isinstance(option, Tensor):
                target, dtype = gpu.holds(option), option.dtype
            elif isinstance(option, torch.dtype):
                dtype = option
            elif isinstance(option, str | torch.device):
                if torch.device(option).type == "meta":
                    return tensor.to(option)
                target = torch.device(option) == DEVICE
        crosses = target != gpu.holds(tensor)
        if crosses:
            gpu.copy(tensor)
        if crosses and not (target and kwargs.get("non_blocking")):
            gpu.wait()
        with gpu.on(target):
            return tensor.to(dtype, copy=crosses or kwargs.get("copy", False))


@contextmanager
def simulated_gpu(card=2 << 30, share=1.0):
    """The process gets a `share` of `card` bytes. The default has no room for a waiting model."""
    gpu = SimulatedGpu(card)
    calls, backward = _Calls(gpu), torch.autograd._engine_run_backward

    def watched_backward(*args, **kwargs):  # hooks on gradients are Python too
        with calls:
            return backward(*args, **kwargs)

    accelerator = engine.deepspeed.get_accelerator()
    with ExitStack() as stack:
        stack.enter_context(patch.object(ranks, "device", lambda: DEVICE))
        memory = {"mem_get_info": lambda _: (gpu.card - gpu.bytes, gpu.card)}
        memory |= dict.fromkeys(["memory_allocated", "memory_reserved"], lambda _: gpu.bytes)
        memory["get_per_process_memory_fraction"] = lambda _: share
        stack.enter_context(patch.multiple(torch.cuda, **memory))
        for name in ("device_name", "current_device_name", "current_device"):
            stack.enter_context(patch.object(accelerator, name, lambda *_: str(DEVICE)))
        stack.enter_context(patch.object(accelerator, "on_accelerator", gpu.holds))
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", watched_backward))
        stack.enter_context(_Operations(gpu))
        stack.enter_context(calls)
        yield gpu
