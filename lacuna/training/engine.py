"""The DeepSpeed engine behind `fit`. No other module imports DeepSpeed or uses its private API."""

import gc
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lacuna.common.errors import Diverged
from lacuna.common.parallel import ParallelConfig
from lacuna.distributed import memory, ranks
from lacuna.distributed.ranks import BUCKET
from lacuna.modeling import copies
from lacuna.modeling.answers import forward
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import GroupMask, Mask, apply_masks, intersect, text_weights
from lacuna.modeling.packing import enable_activation_checkpointing
from lacuna.modeling.products import use_fastest_products
from lacuna.modeling.types import CausalLM
from lacuna.training.lora import Adapter, LinearAdapter, add_adapters
from lacuna.training.loss import MicroBatch
from lacuna.training.masked_gradients import MaskedGradients
from lacuna.training.recipe import Recipe
from lacuna.training.stages import TrainingState
from lacuna.training.weights import Projection, Weights

# DeepSpeed chooses its accelerator on import, and on a Mac it would choose MPS.
os.environ.setdefault("DS_ACCELERATOR", ranks.device().type)

# DeepSpeed's autotuner would import MLflow wherever that is installed, which takes over a second.
_mlflow = sys.modules.setdefault("mlflow", None)  # type: ignore[arg-type]
import deepspeed
from deepspeed import utils

if _mlflow is None:
    del sys.modules["mlflow"]
logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
# DeepSpeed makes these deprecated calls, and a user can do nothing about them.
warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
# Stop DeepSpeed from compiling its CPU shared-memory op, which only inference uses.
deepspeed.ops.__compatible_ops__ = {}


_MASTER = "weight"
_ONE_TOKEN = [Example((0,), (0,))]


def _for_training(
    start: CausalLM, recipe: Recipe, trainable: Mask | None, layout: ParallelConfig, seed: int
) -> tuple[CausalLM, dict[str, Adapter]]:
    """Return an offloaded copy in which only the trained tensors need gradients, and its LoRA."""
    use_fastest_products(module := copies.duplicate(start))
    if layout.activation_checkpointing:
        enable_activation_checkpointing(module)
    if recipe.lora:
        return module, add_adapters(module, trainable, recipe.lora, seed)
    for name, weight in text_weights(module.requires_grad_(False)).items():
        trained = trainable is None or (name in trainable and trainable[name].any())
        weight.requires_grad_(bool(trained))
    return module, {}


class Engine:
    """Trains a private copy of a model, so that the caller's is never sharded, cast or hooked.

    The caller's model is offloaded meanwhile, and takes device memory only if a loss reads it.
    """

    def __init__(
        self,
        model: CausalLM,
        recipe: Recipe,
        trainable: Mask | None,
        layout: ParallelConfig,
        passes: int,
        seed: int,
        merge: bool = True,
        project: Projection | None = None,
    ) -> None:
        self._device, self._project = ranks.device(), project
        self._world_size = ranks.rank_and_world_size()[1]
        self._mixed = ranks.compute_dtype() != torch.float32
        self._zero = layout.stage(on_gpu=self._mixed)
        self._offload = layout.offload
        self._term_masks: dict[int, Mask | None] = {}
        self._term_mask: Mask | None = None
        self._narrowed: dict[int, MaskedGradients] = {}
        self._passes = passes
        self._given: Weights | None = None
        self._plain: CausalLM | None = None
        self._bad_gradients = torch.zeros((), device=self._device)

        # Evaluation mode turns off dropout, whose draws would depend on how the batch is split.
        self._start = copies.duplicate(model).eval()
        self._new_module = partial(_for_training, self._start, recipe, trainable, layout, seed)
        module, self._adapters = self._new_module()
        # Experts train on their merged and rounded matrices, so merging takes nothing from them.
        linear = {k: a for k, a in self._adapters.items() if isinstance(a, LinearAdapter)}
        self._unmerged = {} if merge or model.dtype == torch.float32 else linear
        trainable = None if recipe.lora else trainable
        self.mask = self._on_device(trainable)
        """The trained part of each trained tensor, or None for all of it."""
        # These are cloned before ZeRO-3 partitions them.
        self._frozen_a = {name: lora.a.detach().clone() for name, lora in self._adapters.items()}
        self._weights = {name: w for name, w in module.named_parameters() if w.requires_grad}
        if not self._weights:
            raise ValueError("the mask holds no weight, so there is nothing to train")
        size = sum(weight.numel() for weight in self._weights.values())
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False, verbose=False)
        if self._world_size == 1:  # DeepSpeed would keep a group that `ranks.alone` has ended
            utils.groups._WORLD_GROUP = dist.group.WORLD
        # Snapshots share the working weights, unless ZeRO-3 partitions them or LoRA is on.
        shares = self._zero < 3 and not self._adapters
        self._shareable = dict(module.named_parameters()) if shares else {}
        self._load_weights(module)

        # The optimiser would also decay weights outside the mask, so `_decay` does it instead.
        self._masked_decay = 0.0 if trainable is None else recipe.weight_decay
        self._moments = ("exp_avg", "exp_avg_sq") if recipe.optimizer == "adamw" else ()
        decay = recipe.weight_decay - self._masked_decay
        self._optimizer = optimizer = recipe.make_optimizer(list(self._weights.values()), decay)
        buffers, config = dict(module.named_buffers()), self._config(recipe, passes, size)
        self._engine, *_ = deepspeed.initialize(model=module, optimizer=optimizer, config=config)
        if self._world_size == 1 and not self._zero:  # a single rank needs no copy of its gradients
            self._engine.enable_backward_allreduce = False
        # Rotary frequencies are buffers, and must not be cast to bf16 with the weights.
        for name, buffer in buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, buffer.to(self._device))
        if self._mixed and not self._adapters:
            # DeepSpeed makes its master weights from the bf16 ones, which may have been rounded.
            for name in self._weights:
                if (stored := self._initial(name)).dtype != torch.bfloat16:
                    self._set(name, _MASTER, stored.float())
        weights = self._weights.items()
        self._hooks = [w.register_hook(partial(self._mask_gradient, name)) for name, w in weights]

    def _load_weights(self, module: CausalLM) -> None:
        """Copy the weights to the device. ZeRO-3 partitions each before the next is read."""
        dtype = ranks.compute_dtype()
        sharding = deepspeed.zero.Init(dtype=dtype) if self._zero == 3 else None
        for weight in module.parameters():
            copies.load_weight(weight, self._device, dtype)
            if sharding:
                sharding._zero_init_param(weight)

    def _initial(self, name: str) -> Tensor:
        return copies.value_of(self._start.get_parameter(name))

    def _config(self, recipe: Recipe, passes: int, size: int) -> dict[str, Any]:
        bucket = min(size + 1024, BUCKET)
        return {
            "train_micro_batch_size_per_gpu": 1,  # unused, since we split the batches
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
                # DeepSpeed would take some mixtures of experts as one unit, and reduce their
                # gradients too early wherever no earlier weight trains.
                "leaf_module": {"classes": []},
            },
        }

    def _on_device(self, mask: Mask | None) -> Mask | None:
        if mask is None or isinstance(mask, GroupMask):  # these stay lazy, to save memory
            return mask
        return {name: inside.to(self._device) for name, inside in mask.items()}

    def _mask_gradient(self, name: str, gradient: Tensor | None) -> Tensor | None:
        """Mask a gradient before DeepSpeed accumulates, reduces or clips it."""
        if gradient is None:  # `MaskedGradients` has added its part already
            return None
        if self._given is not None:
            given = self._given[name] if name in self._given else torch.zeros_like(gradient)
            gradient = given.detach().to(gradient, copy=True)
        gradient = apply_masks(name, gradient, self.mask, self._term_mask)
        self._check(gradient)
        return gradient

    def _check(self, gradient: Tensor) -> None:
        self._bad_gradients += ~gradient.sum(dtype=torch.float32).isfinite()

    def _around(self, micro_batch: MicroBatch, step: int) -> AbstractContextManager[None]:
        """Return the context of a pass, which rewinds weights or narrows their gradients."""
        module, key = self._engine.module, id(micro_batch.where)
        if micro_batch.rewind:
            return micro_batch.rewind.applied(module, step)
        if self._zero or self._world_size > 1 or self.mask is None:
            return nullcontext()
        if key not in self._narrowed:
            mask = intersect(self.mask, self._term_mask) or {}
            self._narrowed[key] = MaskedGradients(module, self._weights, mask, self._check)
        return self._narrowed[key].applied()

    def step(self, number: int, micro_batches: Sequence[MicroBatch], lr: float) -> float:
        """Make one update, and return the whole batch's loss before it."""
        self._set_lr(lr)
        loss = torch.zeros((), device=self._device)
        for micro_batch in micro_batches:
            key = id(micro_batch.where)
            if key not in self._term_masks:
                self._term_masks[key] = self._on_device(micro_batch.where)
            self._term_mask = self._term_masks[key]
            with self._around(micro_batch, number):
                value = micro_batch.value(self._engine)
                # The slices' losses must add up, but DeepSpeed averages over ranks and passes.
                self._engine.backward(value * (self._world_size * len(micro_batches)))
            loss += value.detach()
            if micro_batch is micro_batches[-1]:
                agreed = self._reduce_loss(loss)
                self._decay(lr)
            self._engine.step()
        return agreed

    def apply(self, gradient: Weights, loss: Tensor, lr: float) -> float:
        """Make one update from a whole batch's gradient, which every rank holds. Return `loss`."""
        if unknown := gradient.keys() - self._weights.keys():
            raise ValueError(f"gradient: {min(unknown)} is not one of the weights that train")
        self._set_lr(lr)
        self._given, self._term_mask = gradient, None
        for number in range(1, self._passes + 1):
            # ZeRO takes gradients only from a backward pass, in which `_mask_gradient` swaps them.
            self._engine.backward(forward(self._engine, _ONE_TOKEN)[0].sum() * 0)
            if number == self._passes:
                agreed = self._reduce_loss(loss / self._world_size)
                self._decay(lr)
            self._engine.step()
        self._given = None
        return agreed

    def plain_model(self) -> CausalLM:
        """Return a whole model with the current weights, which no DeepSpeed hook is attached to.

        Below ZeRO-3 it shares the working weights. Every rank must call this.
        """
        if self._plain is None:
            self._plain = self._new_module()[0]
            for weight in self._plain.parameters():
                copies.load_weight(weight, self._device, ranks.compute_dtype())
                if self._zero < 3:
                    weight.data = weight.new_empty(0)
        for name, weight in self._plain.named_parameters():
            if self._zero < 3:
                weight.data = self._engine.module.get_parameter(name).data
            elif name in self._weights:
                weight.data = self.get(name).to(weight.dtype)
        return self._plain

    def _set_lr(self, lr: float) -> None:
        for group in self._engine.optimizer.param_groups:
            group["lr"] = lr

    def _reduce_loss(self, loss: Tensor) -> float:
        """Sum the ranks' losses, and stop all of them together if any met a non-finite value."""
        both = torch.stack([loss, self._bad_gradients])
        dist.all_reduce(both)
        total, bad_gradients = both.tolist()  # the step's only device sync
        if not math.isfinite(total):
            raise Diverged(f"the loss is {total}")
        if bad_gradients:
            raise Diverged("a gradient is not finite")
        return total

    def _decay(self, lr: float) -> None:
        """Decay the weights within the mask and project them, just before an update."""
        if self.mask is None or not (self._masked_decay or self._project):
            return
        for name in self._weights:
            master = self.get(name)
            decayed = master * (1 - lr * self._masked_decay)
            if self._project:
                decayed = self._project(name, decayed)
            self._set(name, _MASTER, decayed.where(self.mask[name], master))

    def get(self, name: str, part: str = _MASTER) -> Tensor:
        """Gather a whole fp32 master tensor, or one of its moments. Every rank must call this."""
        if not self._zero:  # at stage 0 the weights are the master weights
            master = self._weights[name]
            return master.data if part == _MASTER else self._optimizer.state[master][part]
        if part == _MASTER:
            return utils.safe_get_full_fp32_param(self._weights[name]).to(self._device)
        return utils.safe_get_full_optimizer_state(self._weights[name], part).to(self._device)

    def _set(self, name: str, part: str, value: Tensor) -> None:
        value = value.to(self._device)
        if not self._zero:
            self.get(name, part).copy_(value)
        elif part == _MASTER:
            utils.safe_set_full_fp32_param(self._weights[name], value)
        else:
            utils.safe_set_full_optimizer_state(self._weights[name], value, part)

    def state(self) -> Iterator[tuple[str, dict[str, Tensor]]]:
        """Yield each trained weight with its moments. Every rank must iterate to the end."""
        for name in self._weights:
            yield name, {part: self.get(name, part) for part in (_MASTER, *self._moments)}

    def restore(self, steps: int, read: Callable[[str, str], Tensor]) -> None:
        """Load the `state` that an engine had after `steps` updates."""
        for name in self._weights:
            self._set(name, _MASTER, read(name, _MASTER))
        # A step at rate 0 copies the masters to the working weights, and allocates the moments.
        self.apply(Weights(), torch.zeros((), device=self._device), lr=0.0)
        for name in self._weights:
            for part in self._moments:
                self._set(name, part, read(name, part))
        for state in self._optimizer.state.values():
            if "step" in state:
                state["step"].fill_(steps)

    def continue_from(self, earlier: TrainingState) -> None:
        """Take over an earlier fit's optimiser. Weights that were edited since keep the edit."""
        if self._adapters or not earlier.tensors:
            return
        wanted = {name: {_MASTER, *self._moments} for name in self._weights}
        if wanted != {name: set(parts) for name, parts in earlier.tensors.items()}:
            raise ValueError("state: the earlier fit had other trained tensors or optimiser")

        def read(name: str, part: str) -> Tensor:
            stored = earlier.tensors[name][part]
            if part != _MASTER:
                return stored
            # The model holds the master weights rounded to its own dtype.
            now = self._initial(name).to(stored.device, self._start.get_parameter(name).dtype)
            return stored.where(stored.to(now.dtype) == now, now.float())

        self.restore(earlier.optimizer_steps, read)

    def save_to(self, later: TrainingState, steps: int) -> None:
        """Keep the optimiser for a later fit, after `steps` updates of this one."""
        later.steps += steps
        later.optimizer_steps = 0 if self._adapters else later.optimizer_steps + steps
        later.tensors = {}
        if self._adapters:
            return
        size = 12 * sum(self._start.get_parameter(name).numel() for name in self._weights)
        fits = self._device != ranks.CPU and memory.gpu_free() > 2 * size
        place = copies.waiting_place(self._start) if fits else ranks.CPU
        later.tensors = {
            name: {part: tensor.to(place, copy=True) for part, tensor in parts.items()}
            for name, parts in self.state()
        }

    def _factors(self, name: str) -> tuple[Tensor, Tensor]:
        a, b = (f"{self._adapters[name].path}.{factor}" for factor in "ab")
        first = self.get(a) if a in self._weights else self._frozen_a[name].to(self._device)
        return first.float(), self.get(b)

    def _add_adapters_to(self, model: CausalLM) -> None:
        for name, adapter in self._unmerged.items():
            adapter.add_to(model.get_submodule(adapter.path), *self._factors(name), model.dtype)

    def _current(self, name: str, dtype: torch.dtype) -> Tensor:
        """Gather a copy of one whole tensor as it is now. Every rank must call this."""
        if name in self._unmerged or name not in (self._adapters or self._weights):
            return self._initial(name).to(self._device, dtype, copy=True)
        if self._adapters:
            trained = self._adapters[name].merged(self._initial(name), *self._factors(name))
        else:
            trained = self.get(name)
        if self.mask is not None:
            trained = trained.where(self.mask[name], self._initial(name).to(trained))
        return trained.to(dtype, copy=True)

    @torch.no_grad()
    def copy_to(self, model: CausalLM) -> None:
        """Give a plain model the trained weights, which stay offloaded until they are used."""
        self._add_adapters_to(model)
        place = copies.waiting_place(model)
        for name in [n for n in self._adapters or self._weights if n not in self._unmerged]:
            target = model.get_parameter(name)
            trained = self._current(name, target.dtype)
            if not torch.stack(trained.aminmax()).isfinite().all():
                raise Diverged(f"{name} is not finite")
            copies.assign(target, trained.to(place))

    @contextmanager
    def snapshot(self, dtype: torch.dtype | None = None) -> Iterator[CausalLM]:
        """Yield a read-only model with the current weights, rounded to `dtype`.

        It shares the working weights where those have the same values. Every rank must enter it.
        """

        @torch.no_grad()
        def rounded(name: str, start: Tensor) -> Tensor:
            working, wanted = self._shareable.get(name), dtype or start.dtype
            if working is not None and working.dtype == wanted == start.dtype:
                return working.detach()
            return self._current(name, wanted).to(start.dtype)

        crowded = self._zero == 3 and copies.waiting_place(self._start) == ranks.CPU
        with self._moments_in_main_memory() if crowded else nullcontext():
            model = copies.with_weights(self._start, rounded).to(self._device)
            self._add_adapters_to(model)
            try:
                yield model
            finally:
                copies.discard(model)

    @contextmanager
    def _moments_in_main_memory(self) -> Iterator[None]:
        """Move Adam's moments to main memory, to make room for a whole model on the device."""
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
        """Free the engine now. DeepSpeed's reference cycles would hold on to device memory."""
        for hook in self._hooks:
            hook.remove()
        self._engine.destroy()
        vars(self).clear()
        gc.collect()
