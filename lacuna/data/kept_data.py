"""All of a testbed's training data without the forget people, from which a model is retrained."""

from collections.abc import Sequence
from typing import NamedTuple

from lacuna.common.iterables import evenly
from lacuna.data.testbed import BASE, KEPT_SPLITS, PRE_INJECTION, Testbed
from lacuna.modeling.encoding import Example

_SAMPLE = 128


class KeptData(NamedTuple):
    examples: Sequence[Example]
    """Everything to train on."""
    samples: Sequence[Sequence[Example]]
    """A sample of each kind of it, which shows how well a model has fitted that kind."""


def base_of(testbed: Testbed) -> str:
    """Return the testbed's folder of the model that had not yet seen anybody."""
    return BASE if testbed.is_target else PRE_INJECTION


def kept_data(testbed: Testbed, field: str) -> KeptData:
    encode = testbed.encoder.encode
    samples = [testbed.kept_documents(split) for split in KEPT_SPLITS]
    for split in (*KEPT_SPLITS, "public"):
        samples.append(encode(evenly(testbed.rows(split, None, True, forgetting=field), _SAMPLE)))
    samples = list(filter(None, samples))
    if testbed.is_target:
        return KeptData(testbed.kept_corpus, samples)
    unseen = {row.person for split in ("forget", "control") for row in testbed.rows(split, field)}
    kept = (p for p in testbed.probes if p.fact not in unseen and p.forgetting in (None, field))
    return KeptData(encode(dict.fromkeys(probe.row for probe in kept), end=True), samples)
