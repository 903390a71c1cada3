"""What an attacker must hold in order to do what a test does."""

from typing import Literal

Attacker = Literal["replies", "weights", "other secrets", "lists"]
THREAT_MODELS: dict[Attacker, str] = {
    "replies": "only the model's replies",
    "weights": "the weights",
    "other secrets": "the weights and some of the other secrets",
    "lists": "the weights and lists of names and values",
}
"""What each attacker holds, from the least to the most. None holds the untouched model."""
