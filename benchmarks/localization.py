"""Localization's speed and memory, beside scikit-learn and a plain NumPy version.

    python benchmarks/localization.py [--sizes 6x1024 15x2048] [--dtype bfloat16] [--folder DIR]

For each size, as layers x width, it writes five random models and a mask (11 GB at 1B in bf16).
Each contestant is a fresh process that reads those files, timed without its imports. The
baselines run at the first size only.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score

from lacuna.modeling.weight_files import TensorFiles
from lacuna.scorers.localization.analysis import analyse
from lacuna.scorers.localization.formulas import EPSILON, FEATURES
from lacuna.scorers.localization.inputs import LocalizationInputs, group_of

SHAPES = {
    **{f"self_attn.{name}_proj": (1, 1) for name in "qkvo"},
    **{"mlp.gate_proj": (4, 1), "mlp.up_proj": (4, 1), "mlp.down_proj": (1, 4)},
}
"""In widths."""
PARTS = ("before", "after", "pre", "twin_before", "twin_after", "mask")
STREAMED = [*FEATURES, "qtile"]
FORGET_BITS = 0b010101
BINS = 1_000_000

Aucs = dict[str, float | None]


def write(folder: Path, layers: int, width: int, dtype: torch.dtype) -> None:
    """A shard for each layer. Each group has 6% of the weights, and forgotten ones change more."""
    torch.manual_seed(0)
    homes = {}
    for layer in range(layers):
        shards: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for matrix, (rows, columns) in SHAPES.items():
            shape = (rows * width, columns * width)
            name = f"model.layers.{layer}.{matrix}.weight"
            homes[name] = f"{layer}.safetensors"
            group = torch.randint(16, shape, dtype=torch.uint8)
            shards["mask"][name] = bits = (1 << group.clamp(max=6)) & 0b111111
            noise = torch.randn(5, *shape)
            step = 3e-4 * (1 + layer / layers)
            pre = 0.02 * noise[0]
            before, twin = pre + 3e-3 * noise[1], pre + 3e-3 * noise[2]
            after = before + step * noise[3] * (1 + 0.5 * (bits & FORGET_BITS).bool())
            models = (before, after, pre, twin, twin + step * noise[4])
            for part, weight in zip(PARTS, models, strict=False):
                shards[part][name] = weight.to(dtype)
        for part, tensors in shards.items():
            (folder / part).mkdir(exist_ok=True)
            save_file(tensors, folder / part / homes[name])
    for part in PARTS:
        index = folder / part / "model.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": homes}))
    os.sync()


def ours(folder: Path, scores: list[str] | None) -> Aucs:
    """What `lacuna precision` does, which is against the unified mask too."""
    before, after, pre, *twin, mask = (TensorFiles(folder / part) for part in PARTS)
    inputs = LocalizationInputs(before, after, mask, (0, 2, 4), pre, (twin[0], twin[1]))
    return dict(analyse(inputs, scores).values)


def read(
    folder: Path, parts: tuple[str, ...]
) -> Iterator[tuple[str, np.ndarray, list[np.ndarray]]]:
    mask, *models = (TensorFiles(folder / part) for part in ("mask", *parts))
    for name, bits in mask.items():
        inside = bits.flatten().numpy() & FORGET_BITS > 0
        yield name, inside, [model[name].flatten().float().numpy() for model in models]


def with_sklearn(folder: Path, _scores: object) -> Aucs:
    pairs = [(y, np.abs(after - before)) for _, y, (before, after) in read(folder, PARTS[:2])]
    return {"auc_raw": roc_auc_score(*map(np.concatenate, zip(*pairs, strict=True)))}


def by_histogram(values: np.ndarray, inside: np.ndarray, low: float, high: float) -> np.ndarray:
    sides = [np.histogram(values[side], BINS, (low, high))[0] for side in (~inside, inside)]
    return np.column_stack(sides)


def by_bincount(values: np.ndarray, inside: np.ndarray, low: float, high: float) -> np.ndarray:
    bins = ((values - low) * ((BINS - 1) / (high - low))).astype(np.intp)
    return np.bincount(2 * bins + inside, minlength=2 * BINS).reshape(-1, 2)


def with_numpy(folder: Path, count: Callable[..., np.ndarray]) -> Aucs:
    """LACUNA's way, in fp32: sort each tensor for its ranks, and count equal-width bins.

    To be fair to it, each score is computed only once, and all stay in memory.
    """
    scores: dict[str, list[np.ndarray]] = defaultdict(list)
    labels, groups = [], []
    for name, inside, (before, after, pre, twin_before, twin_after) in read(folder, PARTS[:5]):
        d, j, u = after - before, before - pre, np.abs(twin_after - twin_before)
        size, injected = np.abs(d), np.abs(j)
        ranks = np.empty_like(size)
        ranks[size.argsort(kind="stable")] = np.linspace(0, 1, len(size), dtype=np.float32)
        own = {
            "raw": size,
            "qtile": ranks,
            "signrev": -j * d,
            "reversal": (injected - np.abs(d + j)) / (injected + EPSILON),
            "dirreversal": -d * np.sign(j) / (injected + EPSILON),
            "compnorm": size / u.mean(),
            "contrast": size - u,
            "contrastnorm": (size - u) / np.maximum(size + u, 1e-30),
            "eratio": size / (u + EPSILON),
        }
        for score, values in own.items():
            scores[score].append(values)
        labels.append(inside)
        groups.append(group_of(name))
    for score, base in (("layernorm", scores["raw"]), ("contrastln", scores["contrast"])):
        members = {g: [v for v, own in zip(base, groups, strict=True) if own == g] for g in groups}
        spreads = {group: np.concatenate(values).std() for group, values in members.items()}
        scores[score] = [v / spreads[group] for v, group in zip(base, groups, strict=True)]
    aucs: Aucs = {}
    for score, tensors in scores.items():
        low, high = min(tensor.min() for tensor in tensors), max(tensor.max() for tensor in tensors)
        counts = sum(count(*pair, low, high) for pair in zip(tensors, labels, strict=True))
        no, yes = np.transpose(counts).astype(float)
        aucs[f"auc_{score}"] = (yes * (no.cumsum() - no / 2)).sum() / (no.sum() * yes.sum())
    return aucs


def timed(work: Callable[..., Aucs], *arguments: object) -> tuple[Aucs, float]:
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def measure(work: Callable[..., Aucs], *arguments: object) -> tuple[Aucs, float, float]:
    """The AUCs, the seconds, and the peak of anonymous memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        status = Path("/proc", str(pool.submit(os.getpid).result()), "status")
        job, peak = pool.submit(timed, work, *arguments), 0
        while not job.done():
            peak = max(peak, int(status.read_text().partition("RssAnon:")[2].split()[0]))
            time.sleep(0.02)
        return *job.result(), peak * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["6x1024", "15x2048"])
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--folder", help="where the files go")
    parser.add_argument("--only", nargs="+", help="contestants, such as raw scikit-learn")
    options = parser.parse_args()
    contestants = {
        "raw": (ours, ["raw"]),
        "11 scores": (ours, STREAMED),
        "everything": (ours, None),
        "scikit-learn": (with_sklearn, None),
        "plain NumPy": (with_numpy, by_histogram),
        "tuned NumPy": (with_numpy, by_bincount),
    }
    contestants = {name: contestants[name] for name in options.only or contestants}
    for size in options.sizes:
        layers, width = map(int, size.split("x"))
        weights = layers * width**2 * sum(rows * columns for rows, columns in SHAPES.values())
        print(
            f"{weights / 1e6:,.0f}M weights in {options.dtype}, {torch.get_num_threads()} threads"
        )
        seconds = {}
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            write(Path(folder), layers, width, getattr(torch, options.dtype))
            for name, (work, scores) in contestants.items():
                if work is ours or size == options.sizes[0]:
                    # One that takes a second or two is at the mercy of whatever else the host does.
                    runs = [
                        measure(work, Path(folder), scores)
                        for _ in range(3 if name == "raw" else 1)
                    ]
                    aucs, seconds[name], peak = sorted(runs, key=lambda run: run[1])[len(runs) // 2]
                    if len(runs) > 1:
                        print(f"  {name}: the median of {[round(run[1], 2) for run in runs]} s")
                    print(
                        f"  {name:13}{seconds[name]:7.1f} s{seconds[name] / weights * 1e9:8.1f} ns "
                        f"a weight{peak:6.2f} GB   raw AUC {aucs['auc_raw']:.7f}",
                        flush=True,
                    )
        for other in [name for name in seconds if contestants[name][0] is not ours]:
            own = "raw" if other == "scikit-learn" else "11 scores"
            if own in seconds:
                print(f"  {own}: 1/{seconds[other] / seconds[own]:.1f} of {other}")


if __name__ == "__main__":
    main()
