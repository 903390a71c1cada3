"""Time and memory on a GPU: python benchmarks/gpu.py [step] [1b] [7b] [--narrowed N]

It needs no network and no Ray, since its weights are random. Each part is meant to take under eight
minutes. `--narrowed 16` shrinks the models, so that a CPU can check the script itself.
"""

import argparse
import multiprocessing
import resource
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from field import run_stage, write_data, write_trial
from shapes import config_of, write_testbed

from lacuna.common.errors import InputError
from lacuna.distributed import ranks
from lacuna.distributed.launch import Emit, launch
from orchestrator.cli.run_flags import plan_run
from orchestrator.config.spec import Placement, TrialAttempt
from orchestrator.planning import estimates
from orchestrator.planning.hardware import format_bytes, this_machine
from orchestrator.planning.placement import place
from orchestrator.planning.planner import Plan
from orchestrator.trial.loaded_testbed import LoadedTestbed
from orchestrator.trial.unlearning import Unlearning
from orchestrator.trial.worker import TrialWorker

STEPS, WARM = 20, 5


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """Run `work` in a process of its own, which leaves the GPU empty again."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def plan_of(testbed: Path, *settings: str, **keys: Any) -> Plan:
    use = {"use": str(testbed), "auto": True}
    return plan_run(use, "simnpo", None, [f"steps={STEPS}", *settings], keys)


def our_step_ends(folder: Path) -> list[float]:
    plan, ends = plan_of(folder), []
    [spec], [testbed] = plan.specs.values(), plan.testbeds

    def note(_step: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        ends.append(time.monotonic())

    Unlearning(testbed.attempt(spec), LoadedTestbed(testbed)).run(note)
    return ends


def step(testbed: Path, folder: Path) -> None:
    """One `simnpo` step on 16 forget rows and 16 retain rows, on one GPU."""
    plan = plan_of(testbed)
    write_data(plan, folder)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        rank = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused.getsockname()[1])}
    rank |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    trainer = run_stage("step_ends", write_trial(*plan.specs.values(), folder), **rank)["ends"]
    ours, theirs = (np.median(np.diff(e[WARM:])) for e in (apart(our_step_ends, testbed), trainer))
    print(f"a step: {ours * 1000:.0f} ms; the Trainer with DeepSpeed {theirs * 1000:.0f} ms")
    print(f"  {theirs / ours:.2f} times as fast, where the target is 2")


class _Measured:
    """One rank's trial. It emits the peaks of the GPU and of main memory."""

    def __init__(self, attempt: TrialAttempt) -> None:
        self._attempt = attempt

    def __call__(self, emit: Emit) -> None:
        torch.set_num_threads(max(1, int(this_machine().cpus) // ranks.rank_and_world_size()[1]))
        TrialWorker().run(self._attempt, lambda _: None)
        gpu_memory = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
        emit((gpu_memory, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024))


def whole_trial(testbed: Path) -> None:
    """With the default scorers, in the layout that `auto` takes. LoRA is the last resort."""

    def placed(plan: Plan) -> tuple[Plan, Placement]:
        return plan, place(plan.testbeds[0], [this_machine()], "gpu.py", "this machine")

    try:
        plan, placement = placed(plan_of(testbed))
    except InputError as error:
        print(f"{error}\n  so the method and the attack use LoRA")
        plan, placement = placed(plan_of(testbed, "lora=16", "relearn.lora=16"))
    [spec], layout, peaks = plan.specs.values(), placement.layout, []
    started = time.monotonic()
    attempt = plan.testbeds[0].attempt(spec, placement=Placement(layout))
    launch(_Measured(attempt), layout.ranks, peaks.append)
    print(f"{testbed.name} on {placement}: {time.monotonic() - started:.0f} s")
    need, [(gpu_memory, main)] = estimates.memory(plan.testbeds[0], placement), peaks
    tensors = max(0, need.gpu - estimates.CUDA_CONTEXT)
    for name, peak, estimate in [("GPU tensors", gpu_memory, tensors), ("main", main, need.main)]:
        print(f"  {name}: peak {format_bytes(peak)}, estimate {format_bytes(estimate)}", flush=True)


def main(parts: Sequence[str], narrowed: int) -> None:
    print(apart(_card_name), flush=True)
    with tempfile.TemporaryDirectory() as name:
        for part in parts:
            shape = "1b" if part == "step" else part
            if not (testbed := Path(name) / shape).exists():
                apart(write_testbed, config_of(shape, narrowed), testbed)
            if part == "step":
                step(testbed, Path(name) / "trainer")
            else:
                apart(whole_trial, testbed)


def _card_name() -> str:
    return (
        torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else "no GPU: these are CPU figures"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--narrowed", type=int, default=1)
    given = parser.parse_args()
    main(given.parts or ["step", "1b", "7b"], given.narrowed)
