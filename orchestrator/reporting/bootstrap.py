"""How far rates and fronts depend on the people who were asked, and on the seeds."""

import zlib
from collections import defaultdict
from typing import Any

import moocore
import numpy as np
import pandas as pd

from orchestrator.reporting.rates import shares
from orchestrator.results.pareto import Goal, grouped

DRAWS = 1000

Array = np.ndarray[Any, Any]


def with_uncertainty(
    points: pd.DataFrame, trials: pd.DataFrame, people: pd.DataFrame, goal: Goal
) -> pd.DataFrame:
    """Add RATE_n, RATE_low, RATE_high and front_share to the configurations of `trials`."""
    added: dict[str, Array] = defaultdict(lambda: np.full(len(points), np.nan))
    trials = trials.assign(point=grouped(trials).ngroup())
    for _, own in trials.groupby(["testbed", "field"]):
        own = own.reset_index(drop=True)
        members = own.groupby("point").indices
        draws = _Draws(own, people[people["trial_id"].isin(own["trial_id"])])
        for name, rows in shares(draws.people, goal.metrics):
            rates, counts = draws.rate(name, rows, keep=name in (*goal.objectives, *goal.require))
            means = np.stack([rates[seeds].mean(0) for seeds in members.values()])
            known = ~np.isnan(means).all(1)
            at = np.array(list(members))[known]
            added[f"{name}_n"][at] = np.array([counts[s].mean() for s in members.values()])[known]
            ends = np.nanpercentile(means[known], [2.5, 97.5], axis=1)
            added[f"{name}_low"][at], added[f"{name}_high"][at] = ends.reshape(2, len(at))
        added["front_share"][list(members)] = _front_shares(
            own, list(members.values()), draws, goal
        )
    return pd.concat([points, pd.DataFrame({"front_share": added["front_share"], **added})], axis=1)


class _Draws:
    """Each split's people, drawn again with replacement. All trials of a testbed share a draw."""

    def __init__(self, trials: pd.DataFrame, people: pd.DataFrame) -> None:
        self.people, self._trials = people, trials
        self._kept: dict[str, Array] = {}

    def _weights(self, split: str, count: int) -> Array:
        random = np.random.default_rng(zlib.crc32(split.encode()))
        return random.multinomial(count, np.full(count, 1 / count), DRAWS).T

    def rate(self, name: str, rows: pd.DataFrame, *, keep: bool) -> tuple[Array, Array]:
        """[trials, draws] of a rate, and how many people count in each trial's."""
        trials = self._trials
        sums = rows.groupby(["trial_id", "person"])[["part", "whole"]].sum().unstack(fill_value=0)
        sums = sums.reindex(trials["trial_id"])
        part, whole = (sums[column].to_numpy(float, copy=True) for column in ("part", "whole"))
        # A streamed step has no people's rows, and the end's must not stand in for them.
        whole[trials[name].isna() | (trials["step"].notna() if "step" in trials else False)] = (
            np.nan
        )
        weights = self._weights(rows["split"].iloc[0], whole.shape[1])
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = (part @ weights) / (whole @ weights)
        rates[~np.isfinite(rates)] = np.nan
        if keep:
            self._kept[name] = np.where(np.isnan(whole[:, :1]), self.figures(name), rates)
        return rates, (whole > 0).sum(1)

    def figures(self, name: str) -> Array:
        """[trials, draws]. A figure that is no rate over people is the same in every draw."""
        fixed = self._trials[name].to_numpy(float)[:, None]
        return self._kept.get(name, np.broadcast_to(fixed, (len(fixed), DRAWS)))


def _front_shares(trials: pd.DataFrame, members: list[Array], draws: _Draws, goal: Goal) -> Array:
    """How often each configuration is on its front, with people and seeds drawn again."""
    random, columns = np.random.default_rng(0), np.arange(DRAWS)
    meets = np.tile((trials["status"] == "done").to_numpy(bool)[:, None], DRAWS)
    for name in goal.require:
        meets &= goal.shortfall(name, draws.figures(name)) <= 0
    figures = np.stack([goal.sign(name) * draws.figures(name) for name in goal.objectives], -1)
    figures[~meets] = np.nan
    means = np.stack(
        [figures[random.choice(own, (len(own), DRAWS)), columns].mean(0) for own in members]
    ).round(12)
    oracle = trials["oracle"].to_numpy(bool)[[own[0] for own in members]]
    counts = np.zeros(len(members))
    for draw in means.swapaxes(0, 1):
        competes = ~np.isnan(draw).any(1)
        for rivals in (competes & oracle, competes & ~oracle):
            if rivals.any():
                counts[rivals] += moocore.is_nondominated(
                    draw[rivals], maximise=True, keep_weakly=True
                )
    return counts / DRAWS
