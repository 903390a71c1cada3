"""The streamed AUC against scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from lacuna.evaluation.auc import BINS, TOLERANCE, streamed_auc


def ours(scores, labels, parts=3):
    scores, labels = torch.tensor(scores, dtype=torch.float64), torch.tensor(labels).bool()
    pieces = list(zip(scores.tensor_split(parts), labels.tensor_split(parts), strict=True))
    return streamed_auc(lambda: pieces)


def test_by_hand():
    # Of the four pairs, three are won and one is tied.
    assert ours([0, 1, 1, 2], [0, 0, 1, 1]) == 3.5 / 4
    assert ours([0, 0, 0], [0, 1, 0]) == 0.5
    assert ours([1, 2], [1, 1]) is None


SHAPES = {
    "ordinary": lambda x, y: np.abs(x + y / 2),
    "outlier": lambda x, y: np.r_[1e30, np.abs(x + y / 2)[1:] * 1e-6],
    "mostly zero": lambda x, y: np.maximum(x + y / 2 - 2, 0),
    "nearly all equal": lambda x, y: 1e-4 * (1 + 1e-6 * (x + y)),
    "denormal": lambda x, y: np.abs(x + y) * 1e-43,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_distributions(shape):
    random = np.random.default_rng(0)
    labels = random.random(600_000) < 0.3
    scores = SHAPES[shape](random.normal(size=len(labels)), labels).astype(np.float32)
    expected = roc_auc_score(labels, scores)
    assert expected > 0.51
    assert ours(scores, labels, parts=2) == pytest.approx(expected, abs=TOLERANCE)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False) | st.floats(1, 1 + 2.0**-48), st.booleans()),
        min_size=2,
    ).filter(lambda pairs: len({label for _, label in pairs}) == 2),
    st.sampled_from([1, BINS]),
)
def test_any_scores_from_any_bins(pairs, bins):
    scores, labels = zip(*pairs, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lacuna.evaluation.auc.BINS", bins)
        found = ours(scores, labels)
    assert found == pytest.approx(roc_auc_score(labels, rankdata(scores)), abs=TOLERANCE)
