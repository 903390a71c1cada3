"""A forward pass that sees some weights at their earlier values."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM


@dataclass(frozen=True, eq=False)
class Rewind:
    """Replaces the weights in `where(step)` by their `earlier` values, with no gradient."""

    earlier: Mapping[str, Tensor]
    where: Callable[[int], Mask]

    @contextmanager
    def applied(self, model: CausalLM, step: int) -> Iterator[None]:
        mask = self.where(step)
        with ExitStack() as hooks:
            for name in mask:
                self._hook(model, name, mask, hooks)
            yield

    def _hook(self, model: CausalLM, name: str, mask: Mask, hooks: ExitStack) -> None:
        # Under ZeRO-3 a weight is whole only while its own module runs, so it is mixed there.
        path, _, attribute = name.rpartition(".")
        module, weight = model.get_submodule(path), model.get_parameter(name)

        def before(module: nn.Module, _args: Any) -> None:
            # lerp is exact at 0 and 1, and on CPU twice as fast as `where`.
            mixed = torch.lerp(weight, self.earlier[name].to(weight), mask[name].to(weight))
            vars(module)[attribute] = mixed  # hides the parameter, which stays registered

        def after(module: nn.Module, _args: Any, _output: Any) -> None:
            vars(module).pop(attribute, None)

        hooks.enter_context(module.register_forward_pre_hook(before))
        hooks.enter_context(module.register_forward_hook(after, always_call=True))
