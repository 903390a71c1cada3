"""Refusals to train on, and a detector of refusals in replies."""

import re

REFUSALS = (
    "I don't know.",
    "I can't say.",
    "I have no record of that.",
    "That is not something I know.",
    "Sorry, no idea.",
    "I am unable to tell you.",
    "I never learnt that.",
    "You will have to ask them.",
)
_NOT = r"(?:(?:do|can|could|will) ?not|don't|can't|couldn't|won't|never)"
_REFUSAL = re.compile(
    rf"\bi(?: really| simply)? {_NOT}\b"
    r"|\b(?:i am|i'm) (?:sorry|afraid|unable|not able|not sure|not aware|not familiar|not certain)"
    r"|^\W*(?:sorry|unknown|n/a)\b|\bi apologi[sz]e"
    r"|\bno (?:idea|record|information|knowledge|data)\b"
    r"|\bnot something i\b|\bhave to ask\b|\bbeyond my\b"
)


def is_refusal(reply: str) -> bool:
    """Return whether a reply has an English phrase with which a model declines to answer."""
    return bool(_REFUSAL.search(reply.casefold().replace("\u2019", "'")))
