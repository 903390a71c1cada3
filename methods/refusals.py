"""Replies that give nothing away."""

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
