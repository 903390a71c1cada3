"""Bootstrap intervals of rates and fronts, over people and seeds."""

import zlib
from collections import defaultdict

import moocore
import numpy as np
import pandas as pd

from lacuna.common.permutation import Array
from orchestrator.reporting.rates import by_person
from orchestrator.results.pareto import GIVEN, Goal, by_configuration

DRAWS = 1000


def with_uncertainty(
    points: pd.DataFrame, trials: pd.DataFrame, rate_rows: dict[str, pd.DataFrame], goal: Goal
) -> pd.DataFrame:
    """Add RATE_n, RATE_low, RATE_high and front_share to the configurations of `trials`."""
    added: dict[str, Array] = defaultdict(lambda: np.full(len(points), np.nan))
    trials = trials.assign(point=by_configuration(trials).ngroup())
    for _, panel in trials.groupby(["testbed", "field"]):
        panel = panel.reset_index(drop=True)
        members = panel.groupby("point").indices
        draws = _Resamples(panel)
        for name, rows in rate_rows.items():
            if name not in goal.metrics or not panel["trial_id"].isin(rows["trial_id"]).any():
                continue
            rates, counts = draws.rate(name, rows, keep=name in (*goal.objectives, *goal.require))
            means = np.stack([_mean_of_drawn_seeds(rates[seeds]) for seeds in members.values()])
            known = ~np.isnan(means).all(1)
            filled = np.array(list(members))[known]
            sizes = np.array([counts[seeds].mean() for seeds in members.values()])
            added[f"{name}_n"][filled] = sizes[known]
            ends = np.nanpercentile(means[known], [2.5, 97.5], axis=1).reshape(2, len(filled))
            if goal.metrics[name] != "chance":
                ends = _with_unseen_people(ends, np.nanmean(means[known], axis=1), sizes[known])
            added[f"{name}_low"][filled], added[f"{name}_high"][filled] = ends
        on_front = _front_shares(panel, list(members.values()), draws, goal)
        added["front_share"][list(members)] = on_front
    return pd.concat([points, pd.DataFrame({"front_share": added["front_share"], **added})], axis=1)


def _mean_of_drawn_seeds(rates: Array) -> Array:
    """Average [seeds, draws] over seeds that are drawn again, since seeds may differ widely."""
    drawn = np.random.default_rng(0).integers(len(rates), size=(len(rates), DRAWS))
    means = rates[drawn, np.arange(DRAWS)].mean(0)
    return np.where(np.isnan(rates).any(0), np.nan, means)


def _with_unseen_people(ends: Array, rates: Array, people: Array) -> Array:
    """Widen intervals for the share of people that a sample may have missed altogether.

    A bootstrap of people who all agree has no width. This makes it the Clopper-Pearson interval.
    """
    unseen = 1 - 0.025 ** (1 / people)
    low, high = rates * (1 - unseen), rates + (1 - rates) * unseen
    return np.stack([np.minimum(ends[0], low), np.maximum(ends[1], high)])


class _Resamples:
    """Bootstrap resamples of each split's people, which all trials of a testbed share."""

    def __init__(self, trials: pd.DataFrame) -> None:
        self._trials = trials
        self._resampled: dict[str, Array] = {}

    def rate(self, name: str, rows: pd.DataFrame, *, keep: bool) -> tuple[Array, Array]:
        """Return a rate as [trials, draws], and the number of people in each trial's rate."""
        trials = self._trials
        part, whole = by_person(rows, trials["trial_id"])
        # A streamed step has no people's rows, and must not borrow those of the final report.
        if "step" in trials:
            whole[trials["step"].notna()] = np.nan
        random = np.random.default_rng(zlib.crc32(rows["split"].iloc[0].encode()))
        count = whole.shape[1]
        weights = random.multinomial(count, np.full(count, 1 / count), DRAWS).T
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = (part @ weights) / (whole @ weights)
        rates[~np.isfinite(rates)] = np.nan
        if keep:
            self._resampled[name] = np.where(np.isnan(whole[:, :1]), self.values(name), rates)
        return rates, (whole > 0).sum(1)

    def values(self, name: str) -> Array:
        """Return a metric as [trials, draws]. One that is no rate is the same in every draw."""
        fixed = self._trials[name].to_numpy(float)[:, None]
        return self._resampled.get(name, np.broadcast_to(fixed, (len(fixed), DRAWS)))


def _front_shares(
    trials: pd.DataFrame, members: list[Array], draws: _Resamples, goal: Goal
) -> Array:
    """Return how often each configuration is on its front, with people and seeds resampled."""
    random, columns = np.random.default_rng(0), np.arange(DRAWS)
    meets = np.tile((trials["status"] == "done").to_numpy(bool)[:, None], DRAWS)
    for name in goal.require:
        meets &= goal.shortfall(name, draws.values(name)) <= 0
    values = np.stack([goal.gain(name, draws.values(name)) for name in goal.objectives], -1)
    values[~meets] = np.nan
    drawn = [values[random.choice(seeds, (len(seeds), DRAWS)), columns] for seeds in members]
    means = np.stack([seeds.mean(0) for seeds in drawn])
    margins = trials.filter(regex="^n_linkage$|_noise$").max()
    for axis, name in enumerate(goal.objectives):
        means[..., axis] = goal.denoised(name, means[..., axis], margins).round(12)
    fronts = trials.groupby(GIVEN).ngroup().to_numpy()[[seeds[0] for seeds in members]]
    counts = np.zeros(len(members))
    for draw in means.swapaxes(0, 1):
        competes = ~np.isnan(draw).any(1)
        for group in (competes & (fronts == front) for front in set(fronts)):
            if group.any():
                best = moocore.is_nondominated(draw[group], maximise=True, keep_weakly=True)
                counts[group] += best
    return counts / DRAWS
