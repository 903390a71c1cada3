"""Says which figures a method's configurations were chosen by."""

import json

import pandas as pd

REPORTED_PEOPLE = "the reported people"
UNTUNED = "not tuned"
OPTIMISTIC = (
    "Some settings were chosen on the same people that they are reported on, so their figures "
    "are optimistic. search.validation or search.validation_field chooses on others."
)


def tuning_trials(trials: pd.DataFrame, field: str) -> pd.DataFrame:
    """Select those of one method's trials on one testbed that its settings were chosen by."""
    reported = trials[~trials["tuning"] & (trials["field"] == field)]
    others = trials[trials["tuning"]]
    # A merged report may also hold configurations that were only tried on the reported people.
    return others if set(reported["params"]) <= set(others["params"]) else reported


def is_tuned(trials: pd.DataFrame) -> bool:
    """Return whether one method's trials leave a choice, among settings or of the scale."""
    settings = trials["params"].unique()
    return len(settings) > 1 or any(json.loads(p).get("scale") == "auto" for p in settings)


def chosen_on(results: pd.DataFrame) -> dict[tuple[str, str, str], str]:
    """Describe the tuning trials of each testbed, reported field and method's `label`."""
    described = {}
    for (testbed, label), trials in results.groupby(["testbed", "label"]):
        for field in set(trials.loc[~trials["tuning"], "field"]):
            tuned = tuning_trials(trials, field)
            if not is_tuned(tuned):
                words = UNTUNED
            elif not tuned["validation"].all():
                words = REPORTED_PEOPLE
            else:
                other = ", ".join(sorted(set(tuned["field"]) - {field}))
                words = f"the field {other}" if other else "other people"
            described[testbed, field, label] = words
    return described
