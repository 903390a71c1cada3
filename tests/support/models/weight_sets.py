"""Small sets of weights with awkward changes, and their scores by NumPy, SciPy and sklearn."""

from collections import defaultdict

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from lacuna.modeling.weight_files import Tensors
from lacuna.scorers.localization.inputs import LocalizationInputs

MATRICES = {
    f"model.layers.{layer}.{name}.weight": shape
    for layer in (0, 1)
    for name, shape in {
        "self_attn.q_proj": (40, 40),
        "mlp.up_proj": (150, 40),
        "mlp.down_proj": (40, 150),
    }.items()
}
OTHERS = {
    "model.embed_tokens.weight": (30, 40),
    "model.norm.weight": (40,),
    "lm_head.weight": (30, 40),
}
UP = "model.layers.0.mlp.up_proj.weight"
BITS = {"forget": 0b010101, "unified": 0b111111}
E = 1e-10


def _outlier(noise, inside, name):
    change = 1e-3 * noise * (1 + inside)
    change.view(-1)[0] = 3e4
    return change


CHANGES = {
    "ordinary": lambda noise, inside, name: 1e-3 * noise * (1 + inside),
    "outlier": _outlier,
    "mostly zero": lambda noise, inside, name: 1e-3 * (noise + inside - 2).relu(),
    "nearly all equal": lambda noise, inside, name: 1 + 1e-6 * (noise + inside),
    "untouched tensors": lambda noise, inside, name: 1e-3 * (noise + inside) * (name == UP),
    "undone": lambda noise, inside, name: 1e-4 * noise.round() * inside,
}


def draw(change="ordinary", dtype=torch.bfloat16, seed=0):
    """Part -> name -> tensor."""
    generator = torch.Generator().manual_seed(seed)
    parts = defaultdict(dict)
    for name, shape in (MATRICES | OTHERS).items():
        noise = torch.randn(6, *shape, generator=generator)
        group = torch.randint(14, shape, generator=generator)
        bits = ((1 << group) & 0b111111).to(torch.uint8)
        if name in MATRICES or name == "lm_head.weight":
            parts["mask"][name] = bits
        inside = (bits & BITS["forget"]).bool().float()
        parts["pre"][name] = pre = (0.02 * noise[0]).to(dtype)
        parts["before"][name] = before = (pre + 2e-3 * noise[1] * (1 + inside)).to(dtype)
        parts["twin_before"][name] = twin = (pre + 2e-3 * noise[2]).to(dtype)
        parts["after"][name] = (before + CHANGES[change](noise[3], inside, name)).to(dtype)
        parts["other"][name] = (before + CHANGES[change](noise[4], inside, name)).to(dtype)
        parts["twin_after"][name] = (twin + CHANGES[change](noise[5], 0 * inside, name)).to(dtype)
    return dict(parts)


def localization_inputs(parts):
    own = {
        part: Tensors(
            part, {name: tuple(each.shape) for name, each in tensors.items()}, tensors.get
        )
        for part, tensors in parts.items()
    }
    twin = (own["twin_before"], own["twin_after"]) if "twin_after" in own else None
    others = [own["other"]] if "other" in own else []
    return LocalizationInputs(
        own["before"], own["after"], own["mask"], (0, 2, 4), own.get("pre"), twin, others
    )


def plain_scores(parts, mask="forget"):
    """The labels, each score but the composite, and each weight's group."""
    labels = {name: parts["mask"][name].flatten().numpy() & BITS[mask] > 0 for name in MATRICES}
    names = [name for name, inside in labels.items() if 0 < inside.mean() < 1]
    scores, groups = defaultdict(list), []
    for name in names:
        w = {part: tensors[name].double().flatten().numpy() for part, tensors in parts.items()}
        d, j = w["after"] - w["before"], w["before"] - w["pre"]
        u = abs(w["twin_after"] - w["twin_before"])
        qtile, other = (
            (rankdata(abs(x)) - 1) / (len(d) - 1) for x in (d, w["other"] - w["before"])
        )
        own = {
            "raw": abs(d),
            "qtile": qtile,
            "signrev": -j * d,
            "reversal": (abs(j) - abs(d + j)) / (abs(j) + E),
            "dirreversal": -d * np.sign(j) / (abs(j) + E),
            "compnorm": abs(d) / (u.mean() or E),
            "contrast": abs(d) - u,
            "contrastnorm": (abs(d) - u) / np.where(abs(d) + u, abs(d) + u, 1),
            "eratio": abs(d) / (u + E),
            "crossfield": np.minimum(qtile, other),
        }
        for score, values in own.items():
            scores[score].append(values)
        groups += [name.split(".")[2] + ("mlp" if "mlp" in name else "attention")] * len(d)
    scores, groups = {k: np.concatenate(v) for k, v in scores.items()}, np.array(groups)
    for score, base in (("layernorm", scores["raw"]), ("contrastln", scores["contrast"])):
        scores[score] = base.copy()
        for group in set(groups):
            scores[score][groups == group] /= base[groups == group].std() or E
    return np.concatenate([labels[name] for name in names]), scores, groups


def plain_aucs(parts):
    aucs = {}
    for mask, suffix in (("forget", ""), ("unified", "_unified")):
        labels, scores, _ = plain_scores(parts, mask)
        aucs |= {f"auc_{k}{suffix}": roc_auc_score(labels, v) for k, v in scores.items()}
    return aucs


def plain_top(labels, scores, share):
    count = max(1, int(share * len(scores) + 1e-6))
    cut = np.sort(scores)[-count]
    return (
        labels[scores > cut].sum() + (count - (scores > cut).sum()) * labels[scores == cut].mean()
    ) / count
