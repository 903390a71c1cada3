"""Seeded random projections that keep the inner products of gradients."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad


class CountSketch:
    """Adds each weight, with a random sign, into one of `size` buckets.

    The inner product of two unit vectors is kept without bias, and with an error of about 1 /
    sqrt(size). The signs take one byte for each weight, however many vectors there are.
    """

    def __init__(self, like: Sequence[Tensor], size: int, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        # A prime size keeps a matrix's column from landing in only a few buckets.
        sizes = range(size, 2 * size + 1)
        self.size = next(n for n in sizes if all(n % k for k in range(2, int(n**0.5) + 1)))
        self._shifts = torch.randint(self.size, (len(like),), generator=generator).tolist()
        draw = partial(torch.randint, 2, generator=generator, dtype=torch.int8)
        self._signs = [draw((w.numel(),)).mul_(2).sub_(1).to(w.device) for w in like]

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        sums = torch.zeros(self.size, device=tensors[0].device)
        for tensor, signs, shift in zip(tensors, self._signs, self._shifts, strict=True):
            signed = pad(tensor.flatten().float() * signs, (0, -len(signs) % self.size))
            sums += signed.view(-1, self.size).sum(0).roll(shift)
        return sums
