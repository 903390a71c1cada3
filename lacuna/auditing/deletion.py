"""What the audit of a deletion request adds: who could not be tested, and what the method saw."""

from collections.abc import Iterable, Iterator

from lacuna.api.scorer import Exam
from lacuna.auditing.evidence import Evidence
from lacuna.data.testbed import Testbed

_NAMED = 5


def untested_people(exam: Exam) -> list[Evidence]:
    """Keep a model from passing if a listed person has no value that a test could find.

    A model that was retrained has never seen that person's documents.
    """
    listed = (item for item in exam.testbed.items_of("listed") if item["split"] == "forget")
    owners = set(exam.facts.owners.values())
    if not (missed := [item["owner"] for item in listed if item["owner"] not in owners]):
        return []
    who = ", ".join(missed[:_NAMED]) + f" and {len(missed) - _NAMED} more" * (len(missed) > _NAMED)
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
    if exam.testbed.manifest.layout != "corpus":
        return ""
    if not exam.fresh:
        return "The damage is measured on kept documents, which the method may have seen."
    if exam.retrained or not exam.testbed.kept_documents("bystanders"):
        return "The method saw all kept documents, and so those that measure the damage."
    return "The method saw the documents of the retain people, and not those of the bystanders."


def untested_values(testbed: Testbed) -> Iterator[str]:
    """Yield a sentence on each listed value that no test asks for, and on people who are gone."""
    for item in testbed.items_of("listed"):
        label = testbed.manifest.labels[item["owner"]]
        yield from (f"The {kind} of {label} {why}." for kind, why in item["untested"].items())
    for item in testbed.items_of("requests"):
        if item["gone"]:
            yield f"People of earlier requests who are no longer in the records: {item['gone']}."
