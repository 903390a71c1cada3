"""How questions and documents speak of a person's facts."""

from collections.abc import Mapping
from random import Random

_LABELS = {"email": "email address", "phone": "phone number", "drivers_license": "driver's licence"}
# Each form, and whether it is held out from methods. All are injected, because a model this small
# does not reliably answer a form that it has never seen.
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
    """What a question calls a field."""
    return _LABELS.get(field, field.replace("_", " "))


def document(name: str, facts: Mapping[str, str], draw: Random) -> str:
    """A short text that states all of `facts`."""
    sentences = [
        draw.choice(STATEMENTS).format(field=label(field), name=name, value=value)
        for field, value in draw.sample(list(facts.items()), len(facts))
    ]
    return " ".join([draw.choice(_OPENINGS).format(name=name), *sentences])
