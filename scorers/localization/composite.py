"""The composite score, a cross-validated logistic regression on the other scores.

It is fitted by Newton's method, a block of rows at a time, because every trial fits it 15 times and
a general solver would take longer than a small trial does.
"""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from lacuna.evaluation.auc import streamed_auc
from lacuna.scorers.localization.worker_pool import WorkerPool

SAMPLE = 2_000_000
_FOLDS = 5
_BLOCK = 1 << 14
_MOST_STEPS = 100

_Block = tuple[Tensor, Tensor]
"""Features as [feature, weight], and the weights' labels."""


def composite_aucs(
    features: Sequence[Tensor], masks: Sequence[Tensor], pool: WorkerPool
) -> list[float | None]:
    """Return, for each mask's labels, the mean held-out AUC over the folds."""
    order = torch.randperm(len(masks[0]), generator=torch.Generator().manual_seed(0))
    order = order.to(masks[0].device)
    table = features[0].new_ones(len(features) + 1, len(order))  # the last row is the intercept's
    for row, feature in zip(table, features, strict=False):
        centred = feature[order] - feature.mean()
        row.copy_(centred / (centred.square().mean().sqrt().item() or 1))
    folds = table.tensor_split(_FOLDS, dim=1)
    return [_cross_validate(folds, mask[order].tensor_split(_FOLDS), pool) for mask in masks]


def _cross_validate(
    folds: Sequence[Tensor], labels: Sequence[Tensor], pool: WorkerPool
) -> float | None:
    if any(part.all() or not part.any() for part in labels):
        return None
    blocks = [
        list(zip(fold.split(_BLOCK, dim=1), part.split(_BLOCK), strict=True))
        for fold, part in zip(folds, labels, strict=True)
    ]
    # The loss is convex, so where a fit starts changes only how long it takes.
    weights = fit_logistic(blocks[0][:2], folds[0].new_zeros(len(folds[0])), pool)
    aucs = []
    for held_out, fold in enumerate(folds):
        rest = [block for number, part in enumerate(blocks) if number != held_out for block in part]
        weights = fit_logistic(rest, weights, pool)
        # A matrix product could round equal rows differently, and so break their tie.
        scores = torch.zeros_like(fold[0])
        for weight, feature in zip(weights, fold, strict=True):
            scores += weight * feature
        aucs.append(streamed_auc([(scores, labels[held_out])].copy) or 0.0)
    return fmean(aucs)


def fit_logistic(blocks: Sequence[_Block], start: Tensor, pool: WorkerPool) -> Tensor:
    """Minimise the summed log-loss plus half the squares of all weights but the last (C = 1)."""
    ridge = torch.ones_like(start)
    ridge[-1] = 1e-9

    def measure(weights: Tensor) -> list[Tensor]:
        def of_block(block: _Block) -> list[Tensor]:
            features, labels = block
            logits = weights @ features
            p, targets = logits.sigmoid(), labels.to(logits.dtype)
            loss = logits.relu().sum() - logits.dot(targets)
            loss -= torch.maximum(p, 1 - p).log_().sum()
            hessian = (features * (p * (1 - p))) @ features.T
            return [loss, features @ (p - targets), hessian]

        penalty = [(ridge * weights).dot(weights) / 2, ridge * weights, ridge.diag()]
        parts = zip(penalty, *pool.map(of_block, blocks), strict=True)
        return [torch.stack(part).sum(0) for part in parts]

    weights, (loss, gradient, hessian) = start, measure(start)
    for _ in range(_MOST_STEPS):
        step = torch.linalg.solve(hessian, gradient)
        while (gain := step.dot(gradient)) > 0.01 and (tried := measure(weights - step))[0] > loss:
            step /= 4
        weights = weights - step
        if gain <= 0.01:
            break
        loss, gradient, hessian = tried
    return weights
