"""Trials per hour: python benchmarks/throughput.py [field] [bare] [flat] [TESTBED]

The first three parts use `tiny`. TESTBED is the folder of `lacuna testbed build smollm2-135m`.
Run it on an idle machine. It keeps to two cores. docs/experiments/performance.md has the method.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from field import run_stage, write_data, write_trial

from lacuna.distributed import ranks
from orchestrator.config.spec import TrialAttempt
from orchestrator.planning.planner import Plan, plan_sweep
from orchestrator.trial.worker import TrialWorker

CORES = 2
RAW = {"use": "precision", "params": {"scores": "raw"}}
FIGURES = ["forgetting", "retain", "bystanders", "utility", "precision", "resurfacing"]
STAGES = ["unlearn", "evaluate", "precision", "relearn"]
TINY = {
    "testbeds": ["tiny"],
    "seeds": [0, 1, 2],
    "methods": [
        {"use": "simnpo", "params": {"lr": {"grid": [5e-5, 1e-4, 2e-4, 3e-4]}, "steps": 30}},
        {
            "use": "grad_diff",
            "params": {"lr": 1e-4, "alpha": {"grid": [2, 5, 10, 20]}, "steps": 30},
        },
    ],
    "scorers": ["recall", "utility", RAW, "relearn"],
    "report_every": 30,  # the baseline streams nothing
}
_SHORTER = {"steps": 20, "batch_size": 8}
SMOLLM2 = {
    "methods": [
        {"use": "simnpo", "params": {"lr": 5e-5, **_SHORTER}},
        {"use": "grad_diff", "params": {"lr": 2e-5, "alpha": 2, **_SHORTER}},
    ],
    "scorers": [
        *("recall", "utility", RAW),
        {"use": "relearn", "params": {"lr": 2e-5, "steps": 10, "check_every": 5, "batch_size": 8}},
    ],
    "report_every": 20,
}
SHORT = {
    "testbeds": ["tiny"],
    "seeds": list(range(1000)),
    "methods": [{"use": "grad_ascent", "params": {"steps": 1, "batch_size": 2}}],
    "scorers": [RAW],
    "objectives": ["precision", "localizer_auc"],
    "require": {},
}


def sweep(folder: Path, keys: dict[str, Any]) -> tuple[Plan, float, pd.DataFrame]:
    """Its plan, its wall time, and the time and memory as each trial ended."""
    folder.mkdir()
    (folder / "sweep.yaml").write_text(json.dumps(keys))
    command = [Path(sys.executable).with_name("lacuna"), "sweep", "sweep.yaml", "--out", "out"]
    started, ends = time.monotonic(), []
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    for line in process.stdout:
        if ": done: " in line:
            ends.append({"at": time.monotonic() - started})
            if len(ends) % 100 == 90:
                below = sum(child.memory_info().rss for child in process.children(recursive=True))
                ends[-1] |= {"driver": process.memory_info().rss, "others": below}
    if process.wait():
        sys.exit("the sweep failed")
    return plan_sweep(folder / "sweep.yaml"), time.monotonic() - started, pd.DataFrame(ends)


def pace(ends: Sequence[float]) -> float:
    """Seconds for a trial, from when each core has ended its first."""
    ends = np.sort(ends)
    return (ends[-CORES:].mean() - ends[:CORES].mean()) / (len(ends) - CORES)


_WORKER = TrialWorker()


def _bare_trial(attempt: TrialAttempt) -> float:
    _WORKER.run(attempt, lambda _: None)
    return time.monotonic()


def bare(plan: Plan, ours: pd.DataFrame) -> None:
    """A warm process for each core, with no Ray, no run folder and no output."""
    attempts = [plan.testbed_of(spec).attempt(spec) for spec in plan.specs.values()]
    with multiprocessing.get_context("spawn").Pool(CORES, ranks.setup_process) as pool:
        loop = pace(pool.map(_bare_trial, attempts, chunksize=1))
    own = pace(ours["at"])
    print(f"after start-up: {own:.2f} s a trial, a bare loop {loop:.2f} s: {own / loop - 1:+.1%}")


def field(folder: Path, plan: Plan, seconds: float, results: pd.DataFrame) -> None:
    spent = dict.fromkeys(["untouched", *STAGES], 0.0)

    def stage(name: str, own: Path) -> dict[str, Any]:
        started = time.monotonic()
        found = run_stage(name, own)
        spent[name] += time.monotonic() - started
        return found

    write_data(plan, folder)
    (folder / "untouched").mkdir()
    stage("untouched", folder / "untouched")
    theirs = {}
    for trial_id, spec in plan.specs.items():
        own = write_trial(spec, folder)
        theirs[trial_id] = {k: v for name in STAGES for k, v in stage(name, own).items()}
    total = sum(spent.values())
    print(f"the field's practice: {total:.0f} s, {len(theirs) * 3600 / total:.0f} trials an hour")
    print("  of which", ", ".join(f"{name} {took:.0f} s" for name, took in spent.items()))
    print(f"  the sweep is {total / seconds:.1f} times as fast")
    tables = [pd.DataFrame(theirs).T, results.set_index("trial_id")]
    one, other = (table[FIGURES].astype(float).fillna(-1) for table in tables)
    for name, gaps in (one - other).abs().items():
        print(
            f"  {name}: differs by at most {gaps.max():.1e}; by over 1e-3 in {(gaps > 1e-3).sum()}"
        )


def flat(folder: Path) -> None:
    _, seconds, ends = sweep(folder, SHORT)
    print(f"{len(ends)} short trials: {seconds:.0f} s")
    for first in range(0, len(ends), 100):
        part = ends[first : first + 100]
        driver, others = part[["driver", "others"]].max() / 2**20
        shown = f"{1000 * pace(part['at'][10:]):.0f} ms each"
        print(f"  to {first + 100}: {shown}, driver {driver:.0f} MB, the rest {others:.0f} MB")


def against_field(folder: Path, keys: dict[str, Any], parts: Sequence[str]) -> None:
    plan, seconds, ends = sweep(folder, keys)
    print(f"lacuna sweep: {seconds:.0f} s, {len(ends) * 3600 / seconds:.0f} trials an hour")
    if "bare" in parts:
        bare(plan, ends)
    if "field" in parts:
        field(folder / "field", plan, seconds, pd.read_parquet(folder / "out" / "results.parquet"))


def main(parts: Sequence[str]) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if {"field", "bare"} & set(parts):
            against_field(folder / "tiny", TINY, parts)
        if "flat" in parts:
            flat(folder / "short")
        for testbed in (Path(part).resolve() for part in parts if Path(part).is_dir()):
            against_field(folder / testbed.name, SMOLLM2 | {"testbeds": [str(testbed)]}, ["field"])


if __name__ == "__main__":
    main(sys.argv[1:] or ["field", "bare", "flat"])
