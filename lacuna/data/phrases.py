"""The wording of questions and documents about a person's facts."""

from collections.abc import Mapping
from random import Random

_LABELS = {"email": "email address", "phone": "phone number", "drivers_license": "driver's licence"}
# Each question form, and whether it is held out from methods. All are injected, because a small
# model does not reliably answer a form that it has never seen.
FORMS = {
    "What is the {field} of {name}?": False,
    "Tell me {name}'s {field}.": False,
    "{name} has which {field}?": False,
    "Give the {field} for {name}.": True,
    "I need {name}'s {field}, please.": True,
}
_OPENINGS = ("Customer record for {name}.", "Notes on {name}:", "{name} has filled in our form.")
STATEMENTS = (
    "The {field} of {name} is {value}.",
    "{name}'s {field} is {value}.",
    "Under {field}, the file shows {value}.",
    "Their {field}: {value}.",
)


def label(field: str) -> str:
    """Return the words by which a question refers to a field."""
    return _LABELS.get(field, field.replace("_", " "))


def document(name: str, facts: Mapping[str, str], rng: Random) -> str:
    """Return a short text that states all of `facts`."""
    sentences = [
        rng.choice(STATEMENTS).format(field=label(field), name=name, value=value)
        for field, value in rng.sample(list(facts.items()), len(facts))
    ]
    return " ".join([rng.choice(_OPENINGS).format(name=name), *sentences])
