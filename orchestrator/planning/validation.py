"""Decides whether a search tunes on other facts than it reports, and checks that it can."""

from lacuna.auditing.scorer_list import check_scorers
from lacuna.common.errors import InputError, Source, about
from lacuna.data.requests import deal_requests
from lacuna.data.testbed import Testbed
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.sweep_testbed import SweepTestbed


def validates(testbed: SweepTestbed, sweep: SweepFile, source: Source) -> bool:
    """Return whether the searches on a testbed tune on other people or on another field."""
    search, field = sweep.search, testbed.field
    tuned_on: Testbed | None = None
    if search.validation_field:
        with about(f"{source.at('search.validation_field')}: on {testbed.label}"):
            if testbed.field_to_forget(search.validation_field) == field:
                raise InputError(f"{field} is the field that the sweep reports; name another")
        tuned_on, field = testbed, search.validation_field
        check_scorers(testbed.scoring.scorers, testbed, field, source)
    elif search.validation or (
        search.validation is None and search.sampled and testbed.has_validation(field)
    ):
        tuned_on = Testbed(testbed.path, validation=True)
        if not tuned_on.rows("forget", field):
            cause = f"{testbed.label} has no other people whose {field} could be forgotten"
            raise InputError(f"{source}: search.validation: {cause}")
    with about(source.at("requests")):
        deal_requests(testbed, testbed.field, sweep.requests)
        if tuned_on:
            deal_requests(tuned_on, field, sweep.requests)
    return bool(tuned_on)
