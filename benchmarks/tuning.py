"""Compares the tuner with a grid of 27 and with plain Optuna. See docs/experiments/tuning.md.

    python benchmarks/tuning.py race tiny isolated beds/pythia-14m --seeds 0 1 2 >> race.jsonl
    python benchmarks/tuning.py table race.jsonl
    python benchmarks/tuning.py samplers tiny --seeds 100 101
    python benchmarks/tuning.py resurfacing tiny isolated --seeds 0 1 2

Every search tunes on the validation people, in this process. Its time is CPU time, with that of the
sampler. Its result is the hypervolume that its front then has on the real forget people.
"""

import argparse
import itertools
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import moocore
import numpy as np
import optuna
import pandas as pd

from lacuna.methods import METHODS
from lacuna.testbeds import embedded
from orchestrator.config.spaces import Range
from orchestrator.config.spec import AutoScale, TrialAttempt, TrialSpec
from orchestrator.planning.planner import Plan, plan_sweep
from orchestrator.results.records import Report
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.search.samplers import OptunaSampler
from orchestrator.storage.run_folder import RunFolder
from orchestrator.trial.worker import TrialWorker, failure_report

STEPS = 20
GRIDS: dict[str, dict[str, list[float]]] = {
    "npo": {"beta": [0.05, 0.1, 0.5], "alpha": [1, 2, 5]},
    "simnpo": {"delta": [0.5, 1, 1.5], "alpha": [1, 3, 10]},
    "satimp": {"beta1": [1, 2, 5], "beta2": [0.1, 0.3, 1]},
}
"""Each grid also has three rates, in open-unlearning's ratios of 1 to 2 to 5."""
OBJECTIVES = ["forgetting", "bystanders"]
WORKER = TrialWorker()


def run(attempt: TrialAttempt, emit: Callable[[Report], Any] = lambda _report: None) -> Report:
    """Run a trial, and return its last report."""
    reports: list[Report] = []
    try:
        WORKER.run(attempt, reports.append)
    except Exception as error:
        if (report := failure_report(error)).status != "diverged":
            raise
        reports.append(report)
    for report in reports:
        emit(report)
    return reports[-1]


@dataclass
class Try:
    """A configuration that a search has tried, with the search's time up to its end."""

    attempt: TrialAttempt
    last: Report
    seconds: float

    @cached_property
    def reported(self) -> list[float]:
        """Its forgetting on the real forget people, and the least that it keeps of anything."""
        spec = {key: getattr(self.attempt.spec, key) for key in TrialSpec.model_fields}
        auto = AutoScale(bounds={}, tuned=self.last.scale) if self.last.scale else None
        spec |= {"validation": False, "auto": auto}
        keys = {"spec": TrialSpec(**spec), "shared": None, "checkpoints": None}
        values = run(self.attempt.model_copy(update=keys)).metrics
        kept = [values.get(name, 0) for name in ("retain", "bystanders", "utility")]
        return [values.get("forgetting", 0), min(1, *kept)]


def hypervolume(tries: list[Try]) -> float:
    """Run the front of some tries on the real people. Of equal tries, the first stands."""
    points = np.array([[each.last.metrics.get(name, 0) for name in OBJECTIVES] for each in tries])
    front = itertools.compress(tries, moocore.is_nondominated(points, maximise=True))
    return moocore.hypervolume([each.reported for each in front], ref=[0, 0], maximise=True)


@dataclass(frozen=True)
class Case:
    testbed: str
    method: str
    seed: int

    def plan(self, params: dict[str, Any], **keys: Any) -> Plan:
        sweep = {"testbeds": self.testbed, "seeds": self.seed, "scorers": ["recall", "utility"]}
        sweep |= {"methods": {"use": self.method, "params": {"steps": STEPS, **params}}}
        sweep |= {"objectives": OBJECTIVES, "require": {}, "report_every": 1000}
        return plan_sweep(sweep | {"search": {"validation": True}} | keys)

    def attempt(self, params: dict[str, Any], **keys: Any) -> TrialAttempt:
        [spec] = (plan := self.plan(params, **keys)).specs.values()
        return plan.testbed_of(spec).attempt(spec)

    def fixed(self, params: dict[str, Any], before: float) -> Try:
        """Try one unscaled configuration. Planning it does not count as the search's time."""
        attempt, started = self.attempt(params), time.process_time()
        return Try(attempt, run(attempt), before + time.process_time() - started)

    def grid(self) -> list[Try]:
        """Centre the rates as an expert would: on the default, or for a pretrained model lower."""
        middle = METHODS[self.method].model_fields["lr"].default
        middle /= 1 if self.testbed in embedded() else 10
        axes = {"lr": [middle / 2, middle, 2.5 * middle], **GRIDS[self.method]}
        tries: list[Try] = []
        for values in itertools.product(*axes.values()):
            tries.append(self.fixed(dict(zip(axes, values, strict=True)), _spent(tries)))
        return tries

    @property
    def search(self) -> Plan:
        search = {"kind": "optuna", "samples": 500, "parallel": 1, "validation": True}
        return self.plan({}, search=search | {"seed": self.seed})

    def plain_tpe(self) -> Iterator[Try]:
        """Run Optuna's TPE at its defaults, on the tuner's own ranges."""
        axes = {k: a for k, a in self.search.studies[0].space.axes.items() if isinstance(a, Range)}
        sampler, spent = optuna.samplers.TPESampler(seed=self.seed), 0.0
        study = optuna.create_study(directions=["maximize"] * 2, sampler=sampler)
        while True:
            asked = study.ask()
            params = {k: asked.suggest_float(k, a.low, a.high, log=a.log) for k, a in axes.items()}
            yield (tried := self.fixed(params, spent))
            study.tell(asked, [tried.last.metrics.get(name, 0) for name in OBJECTIVES])
            spent = tried.seconds

    def tuner(self) -> Iterator[Try]:
        plan = self.search
        with tempfile.TemporaryDirectory() as out, (folder := RunFolder(out)).claim(plan.manifest):
            started, scheduler = time.process_time(), TrialScheduler(plan, folder)
            while attempt := scheduler.next_attempt():
                last = run(attempt, lambda report: scheduler.receive(attempt.trial_id, report))
                yield Try(attempt, last, time.process_time() - started)


def _spent(tries: list[Try]) -> float:
    return tries[-1].seconds if tries else 0


def _curve(search: Iterator[Try], seconds: float) -> list[tuple[float, float]]:
    """Return the time and the hypervolume after each try that ends within so many seconds."""
    tries = list(itertools.takewhile(lambda each: each.seconds <= seconds, search))
    return [(each.seconds, hypervolume(tries[:count])) for count, each in enumerate(tries, 1)]


@cache
def _warm_up(testbed: str) -> None:
    """Load a testbed and score its untouched model, which all searches then share."""
    run(Case(testbed, "npo", 0).attempt({"steps": 1}))


def race(case: Case) -> Iterator[dict[str, Any]]:
    grid = case.grid()
    row: dict[str, Any] = {"grid": [(_spent(grid), hypervolume(grid))]}
    row["tpe"] = _curve(case.plain_tpe(), _spent(grid))
    yield row | {"tuner": _curve(case.tuner(), _spent(grid))}


def samplers(case: Case) -> Iterator[dict[str, Any]]:
    """Give the tuner each of Optuna's samplers for 16 configurations."""
    for kind in (optuna.samplers.TPESampler, optuna.samplers.GPSampler):

        def make(_self: Any, seed: int, kind: Any = kind) -> Any:
            return kind(seed=seed, n_startup_trials=4)

        with patch.object(OptunaSampler, "_sampler", make):
            tries = list(itertools.islice(case.tuner(), 16))
        yield {"sampler": kind.__name__, "seconds": _spent(tries), "volume": hypervolume(tries)}


def resurfacing(case: Case) -> Iterator[dict[str, Any]]:
    """Attack the least rate that forgets everybody, and twice that rate under `scale: auto`."""
    default = METHODS[case.method].model_fields["lr"].default
    for lr in (default * 2 ** (step / 2) for step in range(-2, 7)):
        if run(case.attempt({"lr": lr}, search={})).metrics.get("forgetting") == 1:
            for params in ({"lr": lr}, {"lr": 2 * lr, "scale": "auto"}):
                scorers = ["recall", "utility", "linkage", "relearn"]
                last = run(case.attempt(params, search={}, scorers=scorers))
                names = ("forgetting", "bystanders", "resurfacing", "linkage")
                yield {"lr": params["lr"], "scale": last.scale} | {n: last.values[n] for n in names}
            return


def table(file: Path) -> pd.DataFrame:
    """Sum up a race. A time is a median share of the grid's, and infinite if never reached."""
    rows = []
    for case in map(json.loads, file.read_text().splitlines()):
        [(seconds, target)] = case["grid"]
        row = {"testbed": case["testbed"], "grid": target, "grid seconds": seconds}
        for name in ("tpe", "tuner"):
            reached = (spent for spent, volume in case[name] if volume >= target - 1e-9)
            row[name], row[f"{name} time"] = case[name][-1][1], min(reached, default=math.inf)
            row[f"{name} time"] /= seconds
            row[f"{name} reached"] = row[f"{name} time"] <= 1
        rows.append(row | {"tuner in a fifth": row["tuner time"] <= 0.2})
    cases = pd.DataFrame(rows)
    how = {name: "median" if "time" in name else "mean" for name in cases.columns[1:]}
    return pd.concat([cases, cases.assign(testbed="all")]).groupby("testbed", sort=False).agg(how)


def main() -> None:
    experiments = {each.__name__: each for each in (race, samplers, resurfacing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=[*experiments, "table"])
    parser.add_argument("inputs", nargs="+", help="Testbeds, or the file of a race.")
    parser.add_argument("--methods", nargs="+", default=list(GRIDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    if arguments.experiment == "table":
        return print(table(Path(arguments.inputs[0])).round(2).to_string())
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for testbed, seed in itertools.product(arguments.inputs, arguments.seeds):
        _warm_up(testbed)
        for case in (Case(testbed, method, seed) for method in arguments.methods):
            for row in experiments[arguments.experiment](case):
                print(json.dumps(vars(case) | {"testbed": Path(testbed).name} | row), flush=True)


if __name__ == "__main__":
    main()
