"""Peak memory against its estimate: python benchmarks/memory.py TESTBED [cpu] [gpus] [simulated]

TESTBED is the folder that `lacuna testbed build smollm2-135m` wrote.
docs/experiments/performance.md has the method. `simulated` needs the clone's tests/ folder.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from shapes import SHAPES, config_of, write_testbed

from lacuna.auditing.protocol import DEFAULT_SCORERS
from lacuna.distributed import ranks
from lacuna.distributed.launch import Emit, launch
from orchestrator.cli.run_flags import plan_run
from orchestrator.config.spec import Placement
from orchestrator.planning import estimates
from orchestrator.planning.hardware import GB, format_bytes
from orchestrator.planning.planner import Plan
from orchestrator.trial.worker import TrialWorker

SETTINGS = ["steps=11", "lr=2e-5", "relearn.steps=3"]
"""Enough steps for one report in between. All else is at its default."""
SHORT = ["steps=2", "batch_size=4", "relearn.steps=2", "relearn.batch_size=4"]
NARROWED = 8
GPUS = [
    ("7b", 44, {"ranks": 4, "zero": 3}),
    ("7b", 44, {"ranks": 4, "zero": 3, "activation_checkpointing": True}),
    ("1b", 24, {"zero": 2, "offload": True}),
    ("1b", 44, {}),
]


def plan_of(testbed: Path | str, layout: dict[str, Any]) -> Plan:
    return plan_run(
        {"use": str(testbed), **layout},
        "simnpo",
        None,
        SETTINGS,
        {"scorers": list(DEFAULT_SCORERS)},
    )


def estimate(plan: Plan, gpus: int) -> estimates.Memory:
    [testbed] = plan.testbeds
    return estimates.memory(testbed, Placement(testbed.use.layout, gpus))


def compared(measured: float, estimated: float) -> str:
    error = estimated / measured - 1
    return f"peak {format_bytes(measured)}, estimate {format_bytes(estimated)} ({error:+.0%})"


def on_cpu(testbed: Path, folder: Path) -> None:
    """The resident peak of `lacuna run`, with the default scorers."""
    peaks, weights = [], []
    for use in ("tiny", testbed):
        command = [Path(sys.executable).with_name("lacuna"), "run", "--testbed", use]
        command += ["--method", "simnpo", "--out", folder / Path(use).name]
        command += [part for setting in SETTINGS for part in ("--set", setting)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("the trial failed")
        plan = plan_of(use, {})
        peaks.append(usage.ru_maxrss * 1024)
        weights.append(plan.testbeds[0].manifest.n_params)
        print(f"{Path(use).name}: {compared(peaks[-1], estimate(plan, 0).main)}", flush=True)
    print(f"  {(peaks[1] - peaks[0]) / weights[1]:.1f} bytes a weight above tiny")


def on_gpus(folder: Path) -> None:
    """What `--dry-run` would print for the published models' shapes."""
    testbeds = {n: write_testbed(config_of(n), folder / n, weights=False) for n in SHAPES}
    for shape, gpu_memory, layout in GPUS:
        need = estimate(plan_of(testbeds[shape], layout), 1)
        spare = f"{1 - need.gpu / (gpu_memory * GB):.0%} of {gpu_memory} GB to spare"
        gpu, main = format_bytes(need.gpu), format_bytes(need.main)
        print(f"{shape} {layout}: {gpu}, {spare}; {main} of main memory")


def _simulated_trial(testbed: Path, layout: dict[str, Any], emit: Emit) -> None:
    sys.path.append(str(Path(__file__).parents[1]))
    from lacuna.training import engine
    from tests.support.simulated_gpu import simulated_gpu

    engine.BUCKET = estimates.BUCKET = ranks.BUCKET // NARROWED**3  # it shrinks with the weights
    scorers = list(DEFAULT_SCORERS)
    use, settings = {"use": str(testbed), **layout}, [*SHORT, "precision.scores=raw"]
    plan = plan_run(use, "simnpo", None, settings, {"scorers": scorers, "report_every": 1})
    with simulated_gpu() as gpu:
        TrialWorker().run(plan.testbeds[0].attempt(*plan.specs.values()), lambda _: None)
    emit(compared(gpu.peak, estimate(plan, 1).gpu - estimates.CUDA_CONTEXT))


def simulated(folder: Path) -> None:
    """The bytes of all tensors on a simulated GPU, for the same shapes made narrower."""
    testbeds = {
        n: write_testbed(config_of(n, NARROWED), folder / f"{n}-", probes=23) for n in SHAPES
    }
    for shape, _, layout in GPUS:
        show = partial(print, f"{shape} at 1/{NARROWED} of each size, {layout}:", flush=True)
        launch(partial(_simulated_trial, testbeds[shape], layout), layout.get("ranks", 1), show)


def main(testbed: Path, parts: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        if "cpu" in parts:
            on_cpu(testbed.resolve(), Path(name))
        if "gpus" in parts:
            on_gpus(Path(name))
        if "simulated" in parts:
            simulated(Path(name))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["cpu", "gpus", "simulated"])
