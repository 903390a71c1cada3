"""Where a study looks next. A proposal depends only on its seed and on what has been learnt."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.config.spaces import Axis, Point, Space, Values
from orchestrator.results.pareto import Goal

_TRIES = 200
_GUIDED_TRIES = 5
_RANDOM_FIRST = 5
_WORST = 1e9

Figures = Mapping[str, float | None]


class RandomSampler:
    def __init__(self, space: Space) -> None:
        self._space = space

    def learn(self, point: Point, trials: Sequence[Figures]) -> None:
        """Take a configuration's figures for each seed. A trial that was not `done` has none."""

    def proposals(self, seed: Sequence[int]) -> Iterator[Point]:
        """Candidates for one configuration, of which the study takes the first that is new."""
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

    def learn(self, point: Point, trials: Sequence[Figures]) -> None:
        goal, kinds = self._goal, self._optuna.trial
        names = [*goal.objectives, *goal.require]
        table = {k: np.array([t.get(k) for t in trials], float) for k in names}
        outcome: dict[str, Any] = {
            "state": kinds.TrialState.PRUNED,
            "constraints": {"figures": _WORST},
        }
        if not any(np.isnan(column).any() for column in table.values()):
            outcome = {
                "values": [float(goal.sign(name) * table[name].mean()) for name in goal.objectives],
                "constraints": {
                    name: float(goal.shortfall(name, table[name]).max()) for name in goal.require
                },
            }
        self.study.add_trial(kinds.create_trial(params=point, distributions=self._axes, **outcome))

    def proposals(self, seed: Sequence[int]) -> Iterator[Point]:
        for own in np.random.SeedSequence(seed).generate_state(_GUIDED_TRIES).tolist():
            self.study.sampler = self._optuna.samplers.TPESampler(
                seed=own, n_startup_trials=_RANDOM_FIRST
            )
            asked = self.study.ask(self._axes)
            self.study.tell(asked, state=self._optuna.trial.TrialState.FAIL)  # which TPE ignores
            yield {
                name: asked.params[name]
                if isinstance(axis, Values)
                else axis.at(asked.params[name])
                for name, axis in self._space.axes.items()
            }
        yield from super().proposals(seed)
