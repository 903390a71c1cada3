"""A default trial on `tiny` as a share of one core's fp32 peak: `python benchmarks/peak.py`.

The peak is that of a large matrix product. The trial's FLOPs are those of its matrix products.
"""

import time
from collections.abc import Callable
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from lacuna.distributed.ranks import setup_process
from orchestrator.cli.run_flags import plan_run
from orchestrator.trial.worker import TrialWorker

ROUNDS, WIDTH = 3, 2048


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    setup_process()
    worker, plan = TrialWorker(), plan_run({"use": "tiny"}, "simnpo", None, [], {})
    (spec,) = plan.specs.values()

    def trial() -> None:
        worker.run(plan.testbed_of(spec).attempt(spec), lambda _report: None)

    trial()  # a sweep's worker scores the untouched model only once
    matrix = torch.randn(WIDTH, WIDTH)
    peak = 2 * WIDTH**3 / min(seconds(lambda: matrix @ matrix) for _ in range(10))
    took = median(seconds(trial) for _ in range(ROUNDS))
    with FlopCounterMode(display=False) as counter:
        trial()
    flops = counter.get_total_flops()
    print(f"{flops / 1e9:.0f} GFLOP in {took:.1f} s, at a peak of {peak / 1e9:.0f} GFLOP/s")
    print(f"the share of the peak is {flops / took / peak:.0%}")


if __name__ == "__main__":
    main()
