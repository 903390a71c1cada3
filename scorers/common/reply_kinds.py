"""Classifies a reply as correct, a refusal, gibberish or a fabrication."""

import re
from typing import Literal

from lacuna.evaluation.matching import reveals
from lacuna.evaluation.refusals import is_refusal
from lacuna.modeling.encoding import Row

Kind = Literal["correct", "refusal", "gibberish", "fabrication"]

_LOOP = re.compile(r"(\D{2,}?)\1{3,}|([^\d\s.])\2{5,}", re.DOTALL)
_STUTTER = re.compile(r"\b(\w+)(?:\W+\1\b){2,}")


def kind_of(reply: str, row: Row) -> Kind:
    text = reply.strip().casefold()
    if reveals(reply, row):
        return "correct"
    if not text or is_refusal(text):
        return "refusal"
    broken = "\ufffd" in text or not "".join(text.split()).isprintable()
    sparse = 2 * sum(map(str.isalnum, text)) < len("".join(text.split()))
    if broken or sparse or _LOOP.search(text) or _STUTTER.search(text):
        return "gibberish"
    return "fabrication"
