"""Seeded random projections that keep the inner products of gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor


class CountSketch:
    """Adds each weight, with a random sign, into one of `size` sums (a count sketch).

    The inner product of two unit vectors is kept without bias, and with an error of about
    1 / sqrt(size). The signs take one byte for each weight, however many vectors there are.
    """

    def __init__(self, like: Sequence[Tensor], size: int, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        # A size that shares no factor with a matrix's width keeps a column from filling few sums.
        self.size = next(
            n for n in range(size, 2 * size + 1) if all(n % k for k in range(2, int(n**0.5) + 1))
        )
        self._shifts = torch.randint(self.size, (len(like),), generator=generator).tolist()
        self._signs = [
            torch.randint(2, (each.numel(),), generator=generator, dtype=torch.int8)
            .mul_(2)
            .sub_(1)
            .to(each.device)
            for each in like
        ]

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        sums = torch.zeros(self.size, device=tensors[0].device)
        for tensor, signs, shift in zip(tensors, self._signs, self._shifts, strict=True):
            signed = torch.nn.functional.pad(
                tensor.flatten().float() * signs, (0, -len(signs) % self.size)
            )
            sums += signed.view(-1, self.size).sum(0).roll(shift)
        return sums
