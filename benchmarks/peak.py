"""A default trial on `tiny` as a share of one core's fp32 peak: `python benchmarks/peak.py`.

The peak is that of a large matrix product in the fastest library. The FLOPs of the trial are those
of its matrix products.
"""

import os
import time
from collections.abc import Callable
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from lacuna.distributed.ranks import setup_process
from lacuna.modeling import products
from lacuna.modeling.torch_internals import has_onednn_linear, onednn_linear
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
    libraries = [torch.nn.functional.linear, *([onednn_linear] if has_onednn_linear() else [])]
    peak = 2 * WIDTH**3 / min(products.seconds_for_a_product(f, WIDTH) for f in libraries * 10)
    took = median(seconds(trial) for _ in range(ROUNDS))
    os.environ["LACUNA_MATMUL"] = "default"  # the counter does not know oneDNN's product
    products.cpu_backend.cache_clear()
    with FlopCounterMode(display=False) as counter:
        trial()
    flops = counter.get_total_flops()
    print(f"{flops / 1e9:.0f} GFLOP in {took:.1f} s, at a peak of {peak / 1e9:.0f} GFLOP/s")
    print(f"the share of the peak is {flops / took / peak:.0%}")


if __name__ == "__main__":
    main()
