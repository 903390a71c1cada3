"""The noise floor of precision, against the Mann-Whitney variance and against simulation."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from lacuna.evaluation.mask_noise import chance_margin
from lacuna.modeling.masks import GroupMask


def margin(bits):
    return chance_margin(bits, GroupMask(bits, [0]))


def drawn(*shape):
    return torch.from_numpy(np.random.default_rng(0).choice(np.uint8([0, 1, 2]), shape))


def mann_whitney(units):
    inside = int((units == 1).sum())
    return 2 * math.sqrt((1 / inside + 1 / (units.numel() - inside)) / 12)


def test_it_counts_weights_neurons_or_heads_as_the_mask_was_drawn():
    weights, units = drawn(30, 40), drawn(60)
    assert margin({"l.0.up": weights}) == pytest.approx(mann_whitney(weights))
    neurons = {
        "l.0.gate_up": units.repeat(2)[:, None].expand(-1, 8),
        "l.0.down": units.expand(8, -1),
    }
    assert margin(neurons) == pytest.approx(mann_whitney(units))
    heads = {"l.0.q": units.repeat_interleave(4)[:, None].expand(-1, 8)}
    assert margin(heads) == pytest.approx(mann_whitney(units))
    assert margin({"l.0.up": torch.zeros(4, 4, dtype=torch.uint8)}) is None


def test_it_is_twice_the_spread_of_a_blind_score_on_units_of_unequal_size():
    small, large, random = drawn(100), drawn(20), np.random.default_rng(1)
    bits = {"l.0.up": small[:, None].expand(-1, 2), "l.1.up": large[:, None].expand(-1, 20)}
    labels, sizes = torch.cat([small, large]) == 1, [2] * 100 + [20] * 20
    aucs = [roc_auc_score(labels, random.random(120), sample_weight=sizes) for _ in range(400)]
    assert margin(bits) == pytest.approx(2 * np.std(aucs), rel=0.1)
