"""What a model is made of, and how its family may be run.

A layer is known by its class and its name. Shapes mislead: a router looks like a narrow MLP matrix,
and the kernel of a convolution like a stack of experts.
"""

import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from torch import Tensor, nn

from lacuna.common.errors import InputError
from lacuna.common.iterables import group_by
from lacuna.modeling.types import CausalLM

PACKED = frozenset(
    {"gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "phi3"}
    | {"olmo", "olmo2", "olmo3", "qwen2", "qwen3"}
)
"""These run without padding, and compute a prefix that rows share only once."""
PADDED = frozenset({"gemma2", "gpt_oss", "mixtral", "opt", "phi", "qwen3_5_text", "qwen3_moe"})
"""These run in padded batches. Any other family decodes through `generate` in transformers."""

ATTENTION = re.compile(r"attn|attention|\.(conv|mamba|mixer)\.(in|out|[qkvox])_proj")
"""Matches the matrices of attention, and of the recurrence or convolution that takes its place."""
_ROUTER = re.compile(r"(router|gate|shared_expert_gate)\.")
_UP = re.compile(r"(gate|up|gate_up)_proj|c_fc|dense_h_to_4h|fc1|fc_in|w[13]|Wi|input_linear")
_DOWN = re.compile(r"down_proj|c_proj|dense_4h_to_h|fc2|fc_out|w2|Wo|output_linear")


@dataclass(frozen=True, eq=False)
class Matrix:
    """The weight of a linear layer, or a stack with one such weight for each expert."""

    layer: nn.Module
    weight: Tensor

    @property
    def of_experts(self) -> bool:
        return self.weight.ndim == 3

    @property
    def transposed(self) -> bool:
        """Whether it is stored as [inputs, outputs], as in GPT-2 and in gpt-oss's experts."""
        return type(self.layer).__name__ == "Conv1D" or getattr(self.layer, "is_transposed", False)

    def oriented(self, values: Tensor) -> Tensor:
        """Convert between the stored orientation and [outputs, inputs]."""
        return values.mT if self.transposed else values


@dataclass(frozen=True)
class Mlp:
    """One MLP, or all routed experts of a block. A neuron is its slice of each of the matrices."""

    shape: tuple[int, ...]
    """The number of experts, if there are any, and the number of neurons in each."""
    axes: dict[str, int]
    """Maps each matrix's name to the axis that runs over neurons, which is -1 or -2."""
    repeats: dict[str, int]
    """How often each matrix runs over the neurons. A fused gate and up projection has 2."""
    interleaved: bool
    """Whether a fused matrix alternates between gate and up, and does not hold them in halves."""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def down_projection(self) -> str:
        """The name of the matrix that reads the neurons."""
        return list(self.axes)[-1]

    def mask(self, neurons: Tensor) -> dict[str, Tensor]:
        """Spread one value per neuron over the matrices, in a form that broadcasts."""
        units, mask = neurons.view(self.shape), {}
        for name, count in self.repeats.items():
            fused = units.repeat_interleave(count, -1) if self.interleaved else units.tile(count)
            mask[name] = fused.unsqueeze(-3 - self.axes[name])
        return mask

    def fold(self, name: str, values: Tensor) -> Tensor:
        """Sum a value for each weight of one matrix into a value for each neuron."""
        fused, count = values.sum(-3 - self.axes[name]), self.repeats[name]
        if self.interleaved:
            return fused.unflatten(-1, (-1, count)).sum(-1).flatten()
        return fused.unflatten(-1, (count, -1)).sum(-2).flatten()


class Architecture:
    """The parts of a model that read text. The model may be on the meta device."""

    def __init__(self, model: CausalLM) -> None:
        self.model = unwrap_model(model)
        self.name, self.config = type(self.model).__name__, self.model.config.get_text_config()

    def modules(self) -> Iterator[tuple[str, nn.Module]]:
        """Return the named modules, without those of a vision tower."""
        if self.config is self.model.config:
            return self.model.named_modules()
        text = {*self.model.get_decoder().modules(), self.model.get_output_embeddings()}
        return ((path, module) for path, module in self.model.named_modules() if module in text)

    @cached_property
    def blocks(self) -> list[str]:
        """The parameter name prefix of each block, in order."""
        count = self.config.num_hidden_layers
        for path, module in self.modules():
            if isinstance(module, nn.ModuleList) and len(module) == count:
                return [f"{path}.{number}." for number in range(count)]
        raise InputError(f"{self.name} has no list of its {count} blocks")

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        """The matrices of attention, MLPs and experts.

        The head is left out, and so are the small layers that only steer: the routers beside the
        experts, and the layer from which Mamba takes its step size.
        """
        found, head = {}, self.model.get_output_embeddings()
        for path, layer in self.modules():
            if isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D":
                if layer is not head and not path.endswith(".dt_proj"):
                    found[f"{path}.weight"] = Matrix(layer, cast(Tensor, layer.weight))
            elif type(layer).__name__.endswith("Experts"):
                weights = layer.named_parameters(path, recurse=False)
                found |= {name: Matrix(layer, w) for name, w in weights if w.ndim == 3}
        mixtures = {name.rsplit(".", 2)[0] + "." for name in found if found[name].of_experts}
        kept = {n for n in found if not any(_ROUTER.match(n.removeprefix(m)) for m in mixtures)}
        # Blocks may share a matrix, which `named_parameters` lists only once.
        return {name: found[name] for name, _ in self.model.named_parameters() if name in kept}

    @property
    def attention(self) -> list[str]:
        """The names of the matrices through which a token reads earlier ones."""
        return list(filter(ATTENTION.search, self.matrices))

    @cached_property
    def mlps(self) -> list[Mlp]:
        """The MLPs in order. A block may have none, or routed experts and a shared one."""
        mlps = []
        for path, names in group_by(self.matrices, lambda name: _split(name)[0]).items():
            ups, downs = ([n for n in names if r.fullmatch(_split(n)[1])] for r in (_UP, _DOWN))
            first = self.matrices[names[0]]
            if first.of_experts and not (ups and hasattr(first.layer, "is_concatenated")):
                raise InputError(f"{path}: the experts of {self.name} cannot be cut into neurons")
            if ups and downs:
                mlps.append(self._mlp(ups, downs[0]))
        if not mlps:
            raise InputError(f"{self.name} has no MLP to take neurons from")
        return mlps

    def _mlp(self, ups: list[str], down: str) -> Mlp:
        """Neurons are the outputs of the matrices `ups`, and the inputs of `down`."""
        axes = {name: -1 if self.matrices[name].transposed else -2 for name in ups}
        axes[down] = -2 if self.matrices[down].transposed else -1
        sizes = {name: self.matrices[name].weight.shape[axis] for name, axis in axes.items()}
        shape = *self.matrices[down].weight.shape[:-2], sizes[down]
        interleaved = not getattr(self.matrices[down].layer, "is_concatenated", True)
        return Mlp(shape, axes, {name: sizes[name] // sizes[down] for name in axes}, interleaved)

    def mlps_of(self, block: int) -> list[Mlp]:
        return [mlp for mlp in self.mlps if mlp.down_projection.startswith(self.blocks[block])]

    @property
    def steady_length(self) -> int:
        """The most tokens of a row whose rotary frequencies do not depend on its length."""
        rope, lengths = getattr(self.config, "rope_parameters", None) or {}, [sys.maxsize]
        for kind in [rope] if "rope_type" in rope else filter(None, rope.values()):
            if kind["rope_type"] == "longrope":
                lengths.append(kind["original_max_position_embeddings"])
            elif "dynamic" in kind["rope_type"]:
                lengths.append(self.config.max_position_embeddings - 1)
        return min(lengths)


def _split(matrix: str) -> list[str]:
    """Split a matrix's name into the module that it is a part of, and its own name there."""
    return matrix.removesuffix(".weight").rsplit(".", 1)


def unwrap_model(model: CausalLM) -> CausalLM:
    """Return the model inside a DeepSpeed engine, or else the model itself."""
    return cast(CausalLM, getattr(model, "module", model))


def can_pack(model: CausalLM, length: int = 0) -> bool:
    """Return whether rows of up to `length` tokens may run as one sequence."""
    architecture = Architecture(model)
    return architecture.config.model_type in PACKED and length <= architecture.steady_length


def is_tested(model: CausalLM) -> bool:
    """Return whether the tests show that our own batching and decoding equal transformers'."""
    return Architecture(model).config.model_type in PACKED | PADDED
