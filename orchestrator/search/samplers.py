"""Samplers, which propose a study's next point from their seed and the results so far."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.config.spaces import Axis, Point, Space, Values
from orchestrator.results.pareto import Goal

_TRIES = 200
_OPTUNA_TRIES = 5
_STARTUP_TRIALS = 4
_MOST_GP_TRIALS, _MOST_GP_OBJECTIVES = 100, 3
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
    """Optuna's Gaussian process or its TPE, with `require` as its constraints.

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
        """Return what Optuna draws from. Of listed numbers, it draws the rank."""
        kinds = self._optuna.distributions
        if isinstance(axis, Values) and axis.is_ordered:
            return kinds.IntDistribution(0, len(axis.values) - 1)
        if isinstance(axis, Values):
            return kinds.CategoricalDistribution(list(axis.ends))
        if axis.whole:
            return kinds.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
        return kinds.FloatDistribution(axis.low, axis.high, log=axis.log)

    def tell(self, point: Point, trials: Sequence[_Values]) -> None:
        goal, kinds = self._goal, self._optuna.trial
        names = [*goal.objectives, *goal.require]
        table = {k: np.array([t.get(k) for t in trials], float) for k in names}
        values = [float(goal.gain(name, table[name]).mean()) for name in goal.objectives]
        missed = {name: float(goal.shortfall(name, table[name]).max()) for name in goal.require}
        outcome: dict[str, Any] = {"values": values, "constraints": missed}
        if np.isnan([*values, *missed.values()]).any():
            outcome = {"state": kinds.TrialState.PRUNED, "constraints": {"all": _WORST}}
        drawn = {
            name: _by_rank(axis).index(int(point[name]))
            if isinstance(axis, Values)
            else point[name]
            for name, axis in self._space.axes.items()
        }
        self.study.add_trial(kinds.create_trial(params=drawn, distributions=self._axes, **outcome))

    def _sampler(self, seed: int) -> Any:
        """Take the Gaussian process where it is quick and can learn from every trial."""
        samplers, states = self._optuna.samplers, self._optuna.trial.TrialState
        told = self.study.get_trials(deepcopy=False, states=[states.COMPLETE, states.PRUNED])
        is_small = len(told) < _MOST_GP_TRIALS and len(self._goal.objectives) <= _MOST_GP_OBJECTIVES
        suits = is_small and all(trial.state == states.COMPLETE for trial in told)
        kind = samplers.GPSampler if suits else samplers.TPESampler
        return kind(seed=seed, n_startup_trials=_STARTUP_TRIALS)

    def proposals(self, seed: Sequence[int]) -> Iterator[Point]:
        for own_seed in np.random.SeedSequence(seed).generate_state(_OPTUNA_TRIES).tolist():
            self.study.sampler = self._sampler(own_seed)
            asked = self.study.ask(self._axes)
            self.study.tell(asked, state=self._optuna.trial.TrialState.FAIL)  # which it ignores
            drawn = ((name, axis, asked.params[name]) for name, axis in self._space.axes.items())
            yield {k: _by_rank(a)[x] if isinstance(a, Values) else a.at(x) for k, a, x in drawn}
        yield from super().proposals(seed)


def _by_rank(axis: Values) -> list[int]:
    """Return the positions of listed values, from the least where they are numbers."""
    return sorted(axis.ends, key=axis.at) if axis.is_ordered else list(axis.ends)
