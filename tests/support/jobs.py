"""A job on a toy model, with no testbed behind it."""

from functools import partial
from types import SimpleNamespace

from lacuna import Job, fit
from lacuna.api.method import OracleJob
from lacuna.modeling.encoding import Example, Row
from tests.support.models.families import family_model
from tests.support.models.toys import VOCABULARY, toy_examples


class Tokenizer(SimpleNamespace):
    def __len__(self):
        return VOCABULARY


def toy_job(family="olmo2", true_mask=None, seed=0):
    """Two forget people and three retain people, with two rows each."""
    rows = [Row(f"person {number // 2}", "email", str(number), "") for number in range(10)]
    examples = dict(zip(rows, toy_examples(10, 0), strict=True))

    def encode(some, end=False):
        return [Example(examples[row].prompt, examples[row].answer + (0,) * end) for row in some]

    def train(model, loss, recipe, where=None, after_step=lambda _: None, **options):
        options["observe"] = lambda step: after_step(step.number)
        fit(model, loss, recipe, where, seed=seed, **options)

    kind = (
        Job
        if true_mask is None
        else partial(OracleJob, true_mask=true_mask, _load_pre_injection=None)
    )
    return kind(
        family_model(family), Tokenizer(), rows[:4], rows[4:], {}, encode, None, train, seed, None
    )
