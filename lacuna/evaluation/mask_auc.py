"""How well a figure for each weight tells a mask from the other weights."""

from collections.abc import Callable, Iterator

from torch import Tensor

from lacuna.evaluation.auc import streamed_auc
from lacuna.modeling.masks import Mask, block_matrices
from lacuna.modeling.types import CausalLM


def mask_auc(model: CausalLM, mask: Mask, figure: Callable[[str], Tensor]) -> float | None:
    """ROC-AUC of `figure(name)`, which may broadcast, against the mask.

    LACUNA's tensors are scored: those with both labels, except norms, embeddings and the head.
    """
    scored = {id(weight) for weight in block_matrices(model).values()}

    def stream() -> Iterator[tuple[Tensor, Tensor]]:
        for name, inside in mask.items():
            weight = model.get_parameter(name)  # raises on a name that the model lacks
            if id(weight) in scored and inside.any() and not inside.all():
                yield figure(name).detach().cpu().expand(inside.shape), inside

    return streamed_auc(stream)
