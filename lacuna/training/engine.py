"""The work on one step's batch, on a DeepSpeed engine. No other module imports DeepSpeed."""

import gc
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lacuna.common.errors import Diverged
from lacuna.distributed import ranks
from lacuna.distributed.ranks import BUCKET, ParallelConfig
from lacuna.modeling import copies
from lacuna.modeling.activation_checkpointing import enable_activation_checkpointing
from lacuna.modeling.masks import GroupMask, Mask, text_weights
from lacuna.modeling.types import CausalLM
from lacuna.training.lora import Adapter, add_adapters
from lacuna.training.loss import MicroBatch
from lacuna.training.recipe import Recipe

# DeepSpeed chooses its accelerator on import, and would choose one that we do not use on a Mac.
os.environ.setdefault("DS_ACCELERATOR", ranks.device().type)

# DeepSpeed's autotuner would import MLflow wherever that is installed, which takes over a second.
_mlflow = sys.modules.setdefault("mlflow", None)  # type: ignore[arg-type]
import deepspeed
from deepspeed.utils import (
    safe_get_full_fp32_param,
    safe_get_full_optimizer_state,
    safe_set_full_fp32_param,
    safe_set_full_optimizer_state,
)

if _mlflow is None:
    del sys.modules["mlflow"]
logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
# About DeepSpeed's calls into PyTorch, which a user can do nothing about.
warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
# Else DeepSpeed compiles a shared-memory op on CPU. It serves inference only, and needs a compiler.
deepspeed.ops.__compatible_ops__ = {}
# Else each collection in `Engine.close` would spend 0.3 s on the objects of imported modules.
gc.collect()
gc.freeze()

ZERO_OPTIONS: dict[str, Any] = {}
"""Extra `zero_optimization` keys. Tests use it to keep ZeRO-3 from holding small tensors whole."""

_MASTER = "weight"


class Engine:
    """Trains a private copy of a model, so that the caller's is never sharded, cast or hooked.

    The caller's model is parked meanwhile, and takes memory on the device only if a loss reads it.
    """

    def __init__(
        self,
        model: CausalLM,
        recipe: Recipe,
        movable: Mask | None,
        layout: ParallelConfig,
        passes: int,
        seed: int,
    ) -> None:
        self._device = ranks.device()
        self._ranks = ranks.rank_and_world_size()[1]
        self._mixed = ranks.compute_dtype() != torch.float32
        self._zero = layout.stage(on_gpu=self._mixed)
        self._offload = layout.offload
        self._term_masks: dict[int, Mask | None] = {}
        self._term_mask: Mask | None = None
        self._bad_gradients = torch.zeros((), device=self._device)

        # Evaluation mode turns dropout off: its draws would depend on how the batch is cut.
        self._start = copies.duplicate(model).eval()
        module = copies.duplicate(self._start)
        if layout.activation_checkpointing:
            enable_activation_checkpointing(module)
        self._adapters: dict[str, Adapter] = {}
        if recipe.lora:
            self._adapters, movable = add_adapters(module, movable, recipe.lora, seed), None
        else:
            for name, weight in text_weights(module.requires_grad_(False)).items():
                weight.requires_grad_(
                    movable is None or (name in movable and bool(movable[name].any()))
                )
        self._movable = self._on_device(movable)
        self._fixed = {  # ZeRO-3 will cut them up
            name: each.a.detach().clone() for name, each in self._adapters.items()
        }
        self._weights = {name: w for name, w in module.named_parameters() if w.requires_grad}
        if not self._weights:
            raise ValueError("the mask holds no weight, so there is nothing to train")
        size = sum(weight.numel() for weight in self._weights.values())
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False, verbose=False)
        self._working = {  # ZeRO-3 holds none whole, and an adapter's matrix lacks its change
            name: weight
            for name, weight in module.named_parameters()
            if self._zero < 3 and not self._adapters
        }
        self._take_weights(module)

        # An optimiser would decay the weights outside a mask too, so under one we decay by hand.
        self._masked_decay = 0.0 if movable is None else recipe.weight_decay
        self._moments = ("exp_avg", "exp_avg_sq") if recipe.optimizer == "adamw" else ()
        self._optimizer = optimizer = recipe.make_optimizer(
            list(self._weights.values()), recipe.weight_decay - self._masked_decay
        )
        buffers = dict(module.named_buffers())
        self._engine, *_ = deepspeed.initialize(
            model=module, optimizer=optimizer, config=self._config(recipe, passes, size)
        )
        if self._ranks == 1 and not self._zero:  # or it copies all gradients, to send to nobody
            self._engine.enable_backward_allreduce = False
        # Rotary frequencies are buffers, and must not be cast to bf16 with the weights.
        for name, buffer in buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, buffer.to(self._device))
        if self._mixed and not self._adapters:
            # DeepSpeed makes its master weights from the bf16 ones, which may have been rounded.
            for name in self._weights:
                if (stored := self._starting(name)).dtype != torch.bfloat16:
                    self._set(name, _MASTER, stored.float())
        self._hooks = [
            weight.register_hook(partial(self._confine, name))
            for name, weight in self._weights.items()
        ]

    def _take_weights(self, module: Any) -> None:
        """Copy them to the device. Under ZeRO-3 each is cut into shards before the next is read."""
        dtype = ranks.compute_dtype()
        sharding = deepspeed.zero.Init(dtype=dtype) if self._zero == 3 else None
        for weight in module.parameters():
            copies.load_weight(weight, self._device, dtype)
            if sharding:
                sharding._zero_init_param(weight)

    def _starting(self, name: str) -> Tensor:
        return copies.value_of(self._start.get_parameter(name))

    def _config(self, recipe: Recipe, passes: int, size: int) -> dict[str, Any]:
        bucket = min(size + 1024, BUCKET)
        return {
            "train_micro_batch_size_per_gpu": 1,  # only bookkeeping: we cut the batches
            "gradient_accumulation_steps": passes,
            "gradient_clipping": recipe.clip or 0.0,
            "bf16": {"enabled": self._mixed},
            "data_types": {"grad_accum_dtype": "fp32"},
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": {
                **({"offload_optimizer": {"device": "cpu"}} if self._offload else {}),
                "stage": self._zero,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
                "sub_group_size": BUCKET,
                "stage3_max_live_parameters": BUCKET,
                "stage3_max_reuse_distance": BUCKET,
                **ZERO_OPTIONS,
            },
        }

    def _on_device(self, mask: Mask | None) -> Mask | None:
        if mask is None or isinstance(mask, GroupMask):  # six of those, written out, would be large
            return mask
        return {name: inside.to(self._device) for name, inside in mask.items()}

    def _confine(self, name: str, gradient: Tensor) -> Tensor:
        """Mask a gradient before DeepSpeed accumulates, reduces or clips it."""
        masks = [mask for mask in (self._movable, self._term_mask) if mask is not None]
        if any(name not in mask for mask in masks):
            gradient = gradient * 0
        elif masks:
            inside = reduce(torch.logical_and, (mask[name].to(self._device) for mask in masks))
            gradient = gradient.where(inside, 0)
        self._bad_gradients += ~gradient.sum(dtype=torch.float32).isfinite()
        return gradient

    def step(self, number: int, micro_batches: Sequence[MicroBatch], lr: float) -> float:
        """Make one update, and return the whole batch's loss before it."""
        for group in self._engine.optimizer.param_groups:
            group["lr"] = lr
        loss = torch.zeros((), device=self._device)
        for micro_batch in micro_batches:
            key = id(micro_batch.where)
            if key not in self._term_masks:
                self._term_masks[key] = self._on_device(micro_batch.where)
            self._term_mask = self._term_masks[key]
            rewind = micro_batch.rewind
            with rewind.applied(self._engine.module, number) if rewind else nullcontext():
                value = micro_batch.value(self._engine)
                # The shares must add up, but DeepSpeed averages over ranks and passes.
                self._engine.backward(value * (self._ranks * len(micro_batches)))
            loss += value.detach()
            if micro_batch is micro_batches[-1]:
                agreed = self._agree_on(loss)
                self._decay(lr)
            self._engine.step()
        return agreed

    def _agree_on(self, loss: Tensor) -> float:
        """Sum the ranks' losses, and stop all of them together if any met a non-finite value."""
        both = torch.stack([loss, self._bad_gradients])
        dist.all_reduce(both)
        total, bad_gradients = both.tolist()  # the only time in a step that we wait for the device
        if not math.isfinite(total):
            raise Diverged(f"the loss is {total}")
        if bad_gradients:
            raise Diverged("a gradient is not finite")
        return total

    def _decay(self, lr: float) -> None:
        if self._movable is None or not self._masked_decay:
            return
        for name in self._weights:
            master = self._get(name)
            decayed = master * (1 - lr * self._masked_decay)
            self._set(name, _MASTER, decayed.where(self._movable[name], master))

    def _get(self, name: str, part: str = _MASTER) -> Tensor:
        """A whole fp32 master tensor, or one of its moments. Every rank must ask for it."""
        if not self._zero:  # where the weights are their own masters
            master = self._weights[name]
            return master.data if part == _MASTER else self._optimizer.state[master][part]
        if part == _MASTER:
            return safe_get_full_fp32_param(self._weights[name]).to(self._device)
        return safe_get_full_optimizer_state(self._weights[name], part).to(self._device)

    def _set(self, name: str, part: str, value: Tensor) -> None:
        value = value.to(self._device)
        if not self._zero:
            self._get(name, part).copy_(value)
        elif part == _MASTER:
            safe_set_full_fp32_param(self._weights[name], value)
        else:
            safe_set_full_optimizer_state(self._weights[name], value, part)

    def state(self) -> Iterator[tuple[str, dict[str, Tensor]]]:
        """Each trained weight with its optimiser's moments. Every rank must go through it."""
        for name in self._weights:
            yield name, {part: self._get(name, part) for part in (_MASTER, *self._moments)}

    def restore(
        self, steps: int, read: Callable[[str, str], Tensor], micro_batches: Sequence[MicroBatch]
    ) -> None:
        """Take up the `state` that an engine had after `steps` updates."""
        for name in self._weights:
            self._set(name, _MASTER, read(name, _MASTER))
        # A step at rate 0 spreads the masters to the working weights, and allocates the moments.
        self.step(steps, micro_batches, lr=0.0)
        for name in self._weights:
            for part in self._moments:
                self._set(name, part, read(name, part))
        for state in self._optimizer.state.values():
            if "step" in state:
                state["step"].fill_(steps)

    def _merged(self, name: str) -> Tensor:
        a, b = (name.removesuffix("weight") + factor for factor in "ab")
        first = self._get(a) if a in self._weights else self._fixed[name].to(self._device).float()
        return self._adapters[name].merged(self._starting(name), first, self._get(b))

    def _current(self, name: str, dtype: torch.dtype) -> Tensor:
        """One whole tensor as it is now, in memory of its own. Every rank must ask for it."""
        if name not in (self._adapters or self._weights):
            return self._starting(name).to(self._device, dtype, copy=True)
        trained = self._merged(name) if self._adapters else self._get(name)
        if self._movable is not None:
            trained = trained.where(self._movable[name], self._starting(name).to(trained))
        return trained.to(dtype, copy=True)

    @torch.no_grad()
    def copy_to(self, model: CausalLM) -> None:
        """Give a plain model the trained weights. They are parked, to spare the device."""
        for name in self._adapters or self._weights:
            target = model.get_parameter(name)
            trained = self._current(name, target.dtype)
            if not torch.stack(trained.aminmax()).isfinite().all():
                raise Diverged(f"{name} is not finite")
            copies.assign(target, trained)

    @contextmanager
    def snapshot(self, dtype: torch.dtype | None = None) -> Iterator[Any]:
        """The weights as they are now, rounded to `dtype`, as a plain model for reading.

        It shares the working weights where those have the same values. Every rank must enter it.
        """

        @torch.no_grad()
        def rounded(name: str, start: Tensor) -> Tensor:
            working, wanted = self._working.get(name), dtype or start.dtype
            if working is not None and working.dtype == wanted == start.dtype:
                return working.detach()
            return self._current(name, wanted).to(start.dtype)

        with self._moments_in_main_memory() if self._zero == 3 else nullcontext():
            model = copies.with_weights(self._start, rounded).to(self._device)
            try:
                yield model
            finally:
                copies.discard(model)

    @contextmanager
    def _moments_in_main_memory(self) -> Iterator[None]:
        """Make room on the device for a whole model beside the shards."""
        states = self._optimizer.state.values()
        moments = [(s[part], s[part].device) for s in states for part in self._moments]
        for moment, _ in moments:
            moment.data = moment.data.to(ranks.CPU)
        try:
            yield
        finally:
            for moment, home in moments:
                moment.data = moment.data.to(home)

    def close(self) -> None:
        """DeepSpeed's objects form cycles, which would hold the device's memory until collected."""
        for hook in self._hooks:
            hook.remove()
        self._engine.destroy()
        vars(self).clear()
        gc.collect()
