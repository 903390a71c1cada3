"""Leaving out the parts of a forward pass that cannot affect the wanted logits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from lacuna.recomputing import recomputes

# Families whose `mlp` modules take one tensor and treat each position on its own.
_PLAIN_MLPS = {"gpt2", "gpt_neox", "llama", "olmo", "olmo2", "olmo3"}


@contextmanager
def logits_only_at(model: Any, wanted: Tensor, real: Tensor) -> Iterator[None]:
    """Make a forward pass return logits as [1, wanted positions, vocabulary].

    `wanted` and `real` (not padding) are booleans of the input's shape. The head and the last MLP
    run on the wanted positions only, and the other MLPs on the real ones.
    """
    with ExitStack() as hooks:
        _narrow(model.get_output_embeddings(), wanted, hooks, widen=False)
        family = model.base_model.config.model_type  # an engine has its own `config`
        if family in _PLAIN_MLPS and not recomputes(model):
            mlps = [module for name, module in model.named_modules() if name.endswith(".mlp")]
            for mlp in mlps:
                _narrow(mlp, wanted if mlp is mlps[-1] else real, hooks, widen=True)
        yield


def _narrow(module: nn.Module, keep: Tensor, hooks: ExitStack, *, widen: bool) -> None:
    positions = keep.flatten().nonzero().squeeze(1)

    def before(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        return args[0].flatten(0, 1).index_select(0, positions).unsqueeze(0)

    def after(_: nn.Module, _args: Any, output: Tensor) -> Tensor:
        full = output.new_zeros(keep.numel(), output.shape[-1])
        return full.index_copy(0, positions, output.squeeze(0)).unflatten(0, keep.shape)

    hooks.enter_context(module.register_forward_pre_hook(before))
    if widen:
        hooks.enter_context(module.register_forward_hook(after))
