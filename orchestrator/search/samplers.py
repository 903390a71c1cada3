"""Samplers, which propose a study's next point from their seed and the results so far."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.config.spaces import Axis, Point, Space, Values
from orchestrator.results.pareto import Goal

_TRIES = 200
_TPE_TRIES = 5
_STARTUP_TRIALS = 5
_WORST = 1e9

_Values = Mapping[str, float | None]


class RandomSampler:
    def __init__(self, space: Space) -> None:
        self._space = space

    def tell(self, point: Point, trials: Sequence[_Values]) -> None:
        """Record a point's metrics for each seed. A trial that is not `done` has none."""

    def proposals(self, seed: Sequence[int]) -> Iterator[Point]:
        """Yield candidates for one configuration, of which the study takes the first new one."""
        random = np.random.default_rng(seed)
        return (self._space.draw(random) for _ in range(_TRIES))


class OptunaSampler(RandomSampler):
    """Multi-objective TPE, with `require` as its constraints.

    Tune's own wrapper would count stopped trials as complete, and depend on the order in which
    trials happen to end.
    """

    def __init__(self, space: Space, goal: Goal) -> None:
        import optuna

        super().__init__(space)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._goal = optuna, goal
        self._axes = {name: self._distribution(axis) for name, axis in space.axes.items()}
        self.study = optuna.create_study(directions=["maximize"] * len(goal.objectives))

    def _distribution(self, axis: Axis) -> Any:
        kinds = self._optuna.distributions
        if isinstance(axis, Values):
            return kinds.CategoricalDistribution(list(axis.ends))
        if axis.whole:
            return kinds.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
        return kinds.FloatDistribution(axis.low, axis.high, log=axis.log)

    def tell(self, point: Point, trials: Sequence[_Values]) -> None:
        goal, kinds = self._goal, self._optuna.trial
        names = [*goal.objectives, *goal.require]
        table = {k: np.array([t.get(k) for t in trials], float) for k in names}
        outcome: dict[str, Any] = {"state": kinds.TrialState.PRUNED, "constraints": {"all": _WORST}}
        if not any(np.isnan(column).any() for column in table.values()):
            values = [float(goal.gain(name, table[name]).mean()) for name in goal.objectives]
            missed = {name: float(goal.shortfall(name, table[name]).max()) for name in goal.require}
            outcome = {"values": values, "constraints": missed}
        self.study.add_trial(kinds.create_trial(params=point, distributions=self._axes, **outcome))

    def proposals(self, seed: Sequence[int]) -> Iterator[Point]:
        for tpe_seed in np.random.SeedSequence(seed).generate_state(_TPE_TRIES).tolist():
            sampler = self._optuna.samplers.TPESampler
            self.study.sampler = sampler(seed=tpe_seed, n_startup_trials=_STARTUP_TRIALS)
            asked = self.study.ask(self._axes)
            self.study.tell(asked, state=self._optuna.trial.TrialState.FAIL)  # which TPE ignores
            drawn = ((name, axis, asked.params[name]) for name, axis in self._space.axes.items())
            yield {k: value if isinstance(a, Values) else a.at(value) for k, a, value in drawn}
        yield from super().proposals(seed)
