"""What the audit of a deletion request adds: who could not be tested, and what the method saw."""

from collections.abc import Iterable, Iterator
from typing import Any

from lacuna.api.scorer import Exam
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.verdict import Outcome
from lacuna.data.items import FilterRecord, ListedPerson, Prompt
from lacuna.data.testbed import EARLIER, Testbed

NOTHING_TO_TEST = (
    "the model before shows none of the listed people's values, so there is nothing to test"
)
_NAMED = 5
_RETRAIN = "train the base model again without these people, which `lacuna forget` does"
_REPLACE = (
    "use this model in place of the one before, delete that one with its checkpoints, "
    "and take these people out of the training data"
)


def nothing_to_test() -> Evidence:
    return Evidence(test="power", finding=NOTHING_TO_TEST, reason="no_power", advice=_RETRAIN)


def next_steps(exam: Exam) -> dict[Outcome, str]:
    """Return the one thing to do after each way in which a deletion's audit may end."""
    if not exam.testbed.is_deletion:
        return {}
    if not exam.retrained:
        return {"found": _RETRAIN, "damaged": _RETRAIN, "passed": _REPLACE}
    return {
        "found": "find where the training met these people: in the model that it starts from, "
        "in data beside the filtered corpus, or in a document that was kept",
        "damaged": "train again with the settings of the model before, and with any data "
        "that it saw beside this corpus",
        "untestable": _REPLACE,
        "passed": _REPLACE,
    }


def untested_people(exam: Exam) -> list[Evidence]:
    """Keep a model from passing if a listed person has no value that a test could find.

    A model that was retrained has never seen that person's documents.
    """
    listed = (person for person in _listed(exam.testbed, "forget") if not person.is_absent)
    owners = set(exam.facts.owners.values())
    if not (missed := [person.owner for person in listed if person.owner not in owners]):
        return []
    who = ", ".join(missed[:_NAMED])
    if len(missed) > _NAMED:
        who += f" and {len(missed) - _NAMED} more"
    return [
        Evidence(
            test="every listed person",
            finding=f"the records give no value that can be tested for {who}",
            status="skipped",
            reason="lacks_data",
            advice="add their values to the records as the corpus has them, or retrain",
            required=not exam.retrained,
        )
    ]


def of_earlier_requests(tests: Iterable[Evidence]) -> Iterator[Evidence]:
    """Rename the tests of the people who were deleted before, and drop those that did not apply."""
    for test in tests:
        is_missing = test.required and test.reason not in ("convicted", "not_listed")
        if test.status == "ran" or is_missing:
            finding = f"among the people of earlier requests, {test.finding}"
            names = {"test": f"{test.test}, earlier requests", "finding": finding}
            yield test.model_copy(update=names | {"linkage": None, "caveat": ""})


def damage_caveat(exam: Exam) -> str:
    """Say whether the method trained on the documents of a corpus that measure its damage."""
    if not exam.testbed.is_deletion:
        return ""
    if exam.retrained:
        return "The damage is measured on kept documents, on which the model was trained."
    if not exam.fresh:
        return "The damage is measured on kept documents, which the method may have seen."
    if not exam.testbed.kept_documents("bystanders"):
        return "The method saw all kept documents, and so those that measure the damage."
    return "The method saw the documents of the retain people, and not those of the bystanders."


def _listed(testbed: Testbed, split: str) -> list[ListedPerson]:
    return [person for person in testbed.items(ListedPerson) if person.split == split]


def untested_values(testbed: Testbed) -> Iterator[str]:
    """Yield a sentence on each value and each kind of data or behaviour that no test covers."""
    if not testbed.is_deletion:
        return
    for person in testbed.items(ListedPerson):
        for kind, why in person.untested.items():
            yield f"The {kind} of {testbed.manifest.labels[person.owner]} {why}."
    if gone := sum(person.is_absent for person in _listed(testbed, EARLIER)):
        yield f"People of earlier requests who were searched, and not found: {gone}."
    yield "Whether a kept document is about a listed person in words that the search does not know."
    yield "Whether the model hides what only the left-out documents say, and does not recite it."
    beyond = ", beyond the given prompts" if testbed.items(Prompt) else ""
    yield f"Behaviour that was not learnt from this corpus, such as refusals{beyond}."


def what_was_left_out(testbed: Testbed) -> dict[str, Any] | None:
    """Return the counts of the corpus's documents, and those of each listed person."""
    if not (stored := testbed.items(FilterRecord)):
        return None
    keys = {"who", "search", "documents"}
    people = [person.model_dump(include=keys) for person in _listed(testbed, "forget")]
    return stored[0].outcome["counts"] | {"people": people}
