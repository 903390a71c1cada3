"""The 13 scores and their details, against NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lacuna.common.errors import InputError
from lacuna.evaluation import auc
from lacuna.scorers.localization import counting, quantiles, tensor_view
from lacuna.scorers.localization.analysis import analyse
from lacuna.scorers.localization.composite import fit_logistic
from lacuna.scorers.localization.formulas import FEATURES, NEEDS
from lacuna.scorers.localization.worker_pool import worker_pool
from tests.support.models.weight_sets import (
    CHANGES,
    MATRICES,
    UP,
    draw,
    localization_inputs,
    plain_aucs,
    plain_scores,
    plain_top,
)

STREAMED = [score for score in NEEDS if score != "composite"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("change", CHANGES)
def test_every_auc_is_exact(change, dtype):
    parts = draw(change, dtype)
    expected = plain_aucs(parts)
    assert analyse(localization_inputs(parts), STREAMED).values == pytest.approx(expected, abs=1e-4)
    alone = analyse(localization_inputs(parts), ["raw"]).values
    assert alone == pytest.approx({name: expected[name] for name in alone}, abs=1e-4)


@pytest.fixture
def as_if_large(monkeypatch):
    """Many pieces on three threads, too few bins, ranks on disk, and none kept between passes."""
    monkeypatch.setattr(tensor_view, "_CHUNK", 2500)
    monkeypatch.setattr(tensor_view, "_BLOCK", 1000)
    monkeypatch.setattr(auc, "BINS", 16)
    monkeypatch.setattr(auc, "_EDGES_AT_TOP", 2)
    monkeypatch.setattr(counting, "BINS", 16)
    monkeypatch.setattr(counting, "PILOT", 100)
    monkeypatch.setattr(counting, "_KEPT_BYTES", 0)
    monkeypatch.setattr(quantiles, "_IN_MEMORY", 0)
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("change", "dtype"), [("ordinary", torch.bfloat16), ("nearly all equal", torch.float32)]
)
def test_poor_bins_are_refined_until_every_figure_is_exact(as_if_large, change, dtype):
    parts = draw(change, dtype)
    found = analyse(localization_inputs(parts))
    expected = plain_aucs(parts)
    assert {name: found.values[name] for name in expected} == pytest.approx(expected, abs=1e-4)

    labels, scores, groups = plain_scores(parts)
    for row in found.tables["scores"]:
        if row["mask"] == "forget" and row["score"] in scores:
            tops = [plain_top(labels, scores[row["score"]], share) for share in counting.TOPS]
            own = [row[f"precision_at_{k}"] for k in ("0_1", "1", "5", "10")]
            assert own == pytest.approx(tops, abs=1e-3)
    layers = {
        f"{r['layer']}{r['component']}": r["auc"]
        for r in found.tables["layers"]
        if r["mask"] == "forget"
    }
    assert layers == pytest.approx(
        {g: roc_auc_score(labels[groups == g], scores["qtile"][groups == g]) for g in set(groups)},
        abs=1e-4,
    )


@pytest.fixture(scope="module")
def ordinary():
    parts = draw()
    return parts, analyse(localization_inputs(parts))


def test_the_curves_and_the_statistics(ordinary):
    parts, found = ordinary
    labels, scores, _ = plain_scores(parts)
    false, true, _ = roc_curve(labels, scores["contrast"], drop_intermediate=False)
    (curve,) = [
        r["tpr"] for r in found.tables["roc"] if (r["score"], r["mask"]) == ("contrast", "forget")
    ]
    assert curve == pytest.approx(np.interp(np.linspace(0, 1, 1000), false, true), abs=2e-3)

    sizes = {
        n: (w.double() - parts["before"][n].double()).abs().numpy()
        for n, w in parts["after"].items()
    }
    assert [row["tensor"] for row in found.tables["tensors"]] == list(sizes)
    for row in found.tables["tensors"]:
        size = sizes[row["tensor"]]
        own = [row[key] for key in ("mean", "sd", "max", "changed_share")]
        assert own == pytest.approx([size.mean(), size.std(), size.max(), (size > 0).mean()])
        assert row["scored"] == (row["tensor"] in MATRICES)
    inside = np.concatenate(
        [sizes[n][bits.numpy() & 0b010101 > 0] for n, bits in parts["mask"].items()]
    )
    everywhere = np.concatenate([each.ravel() for each in sizes.values()])
    assert found.values["energy_share"] == pytest.approx((inside**2).sum() / (everywhere**2).sum())
    assert found.values["mask_share"] == len(inside) / len(everywhere)


def test_the_composite_is_scikit_learns(ordinary):
    parts, found = ordinary
    labels, scores, _ = plain_scores(parts)
    features = np.column_stack([scores[name] for name in FEATURES])
    model = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-10))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    expected = cross_val_score(model, features, labels, cv=folds, scoring="roc_auc").mean()
    assert found.values["auc_composite"] == pytest.approx(expected, abs=2e-3)

    table = torch.tensor(
        np.c_[model.fit(features, labels)[0].transform(features), np.ones(len(labels))].T
    )
    with worker_pool() as pool:
        weights = fit_logistic([(table, torch.tensor(labels))], table.new_zeros(len(table)), pool)
    assert weights.numpy() == pytest.approx(np.r_[model[1].coef_[0], model[1].intercept_], abs=5e-3)


def test_the_best_is_the_maximum_and_a_shuffled_mask_gives_little(ordinary):
    values = ordinary[1].values
    assert values["precision_best"] == max(values[f"auc_{score}"] for score in NEEDS) > 0.65
    assert 0.5 < values["precision_best_shuffled"] < 0.52
    assert ordinary[1].reasons == {"auc_neuron": "the mask is not drawn by MLP neuron"}


def test_a_shuffled_mask_of_neurons_is_other_neurons_and_the_neuron_auc():
    parts = {part: own for part, own in draw().items() if part in ("before", "after")}
    neurons = torch.rand(2, 150, generator=torch.Generator().manual_seed(1)) < 0.3
    parts["mask"], energies = {}, torch.zeros(2, 150)
    for name, shape in MATRICES.items():
        if "mlp" in name:
            layer, other = int(name.split(".")[2]), shape.index(40)
            parts["mask"][name] = inside = neurons[layer].unsqueeze(other).expand(shape)
            parts["after"][name] = parts["after"][name] + 4e-4 * inside
            energies[layer] += (parts["after"][name] - parts["before"][name]).square().sum(other)
    inputs = localization_inputs(parts)
    expected = roc_auc_score(neurons.flatten(), energies.flatten())
    assert 0.55 < analyse(inputs).values["auc_neuron"] == pytest.approx(expected, abs=1e-4)

    with worker_pool() as pool:
        up, down = (
            tensor_view.TensorView(inputs, name, pool) for name in (UP, UP.replace("up", "down"))
        )
        rows = up.inside("shuffled", slice(0, 6000)).view(150, 40)
        assert torch.equal(rows, down.inside("shuffled", torch.arange(6000)).view(40, 150).T)
    assert torch.equal(rows.all(1), rows.any(1))
    assert rows[:, 0].sum() == neurons[0].sum()
    assert not torch.equal(rows[:, 0], neurons[0])


def test_each_mask_scores_its_own_tensors():
    parts = draw()
    parts["mask"][UP] &= 0b101010
    expected = plain_aucs(parts)
    assert analyse(localization_inputs(parts), STREAMED).values == pytest.approx(expected, abs=1e-4)


def test_an_untouched_model_is_at_chance_and_what_is_missing_is_null_with_its_reason():
    parts = draw()
    found = analyse(
        localization_inputs(
            {"before": parts["before"], "after": parts["before"], "mask": parts["mask"]}
        )
    )
    for score, need in NEEDS.items():
        assert found.values[f"auc_{score}"] == (None if need else 0.5)
        assert found.reasons.get(f"auc_{score}") == (need and f"needs {need}")
    assert found.values["precision_best"] == found.values["precision_best_shuffled"] == 0.5
    assert found.values["energy_share"] is None
    assert found.reasons["energy_share"] == "no weight changed"


def test_a_mask_without_both_labels_gives_nulls():
    parts = draw()
    parts["mask"] = {name: bits * 0 for name, bits in parts["mask"].items()}
    found = analyse(localization_inputs(parts))
    assert found.values["auc_raw"] is found.values["precision_best"] is None
    assert "both inside and outside" in found.reasons["auc_raw"]


@pytest.mark.parametrize(
    ("part", "name", "change", "message"),
    [
        ("after", UP, lambda w: w.index_fill(0, torch.tensor(3), torch.nan), "NaN or infinite"),
        ("before", "model.norm.weight", lambda w: w / 0, "NaN or infinite"),
        ("pre", UP, lambda w: w / 0, "NaN or infinite"),
        ("after", UP, lambda w: w.T, r"has the shape \[40, 150\], but in before it is \[150, 40\]"),
        ("twin_after", UP, lambda w: w[1:], "has the shape"),
        ("mask", UP, lambda w: w.T, "has the shape"),
        ("mask", UP, lambda w: w.float(), "expected integers"),
        ("after", UP, lambda w: w.char(), "is quantised"),
        ("after", UP, None, "is missing"),
    ],
)
def test_bad_weights_are_errors_that_name_the_model_and_the_tensor(part, name, change, message):
    parts = draw()
    original = parts[part].pop(name)
    if change:
        parts[part][name] = change(original)
    with pytest.raises(InputError, match=f"{part}: {name}.* {message}"):
        analyse(localization_inputs(parts), STREAMED)
