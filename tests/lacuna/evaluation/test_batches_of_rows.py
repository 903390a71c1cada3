"""Which rows share a batch, and replies that go on in a second one."""

import random

import pytest

from lacuna.evaluation import batches, decoding, turns
from lacuna.modeling.encoding import Example
from tests.support.models.toys import VOCABULARY, toy_examples, toy_model


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("family", ["llama", "opt"])
def test_each_row_is_in_one_batch_whose_logits_fit_whatever_the_order(monkeypatch, family, seed):
    monkeypatch.setattr(batches, "SCORING_BYTES", room := 40 * 12 * VOCABULARY)
    model, rows = toy_model(family), list(set(toy_examples(60, seed)))
    found = batches.scoring_batches(model, {row: row for row in rows}, 7)
    random.Random(seed).shuffle(rows)
    assert found == batches.scoring_batches(model, {row: row for row in rows}, 7)
    assert sorted(map(id, rows)) == sorted(id(row) for batch in found for row in batch)
    for batch in found:
        assert len(batch) <= 7 and sum(len(row.answer) for row in batch) * 12 * VOCABULARY <= room


def test_the_answers_to_one_question_share_a_batch():
    rows = {(q, n): Example((q, 5), (6,) * n) for n in (1, 9) for q in (1, 2)}
    found = batches.scoring_batches(toy_model("llama"), rows, 2)
    assert found == [[(1, 1), (1, 9)], [(2, 1), (2, 9)]]


def test_a_reply_that_goes_on_is_the_one_written_at_once():
    """The selector depends on the row and on the reply's length, as that of `sample` does."""
    model, prompts = toy_model("llama"), [row.prompt for row in toy_examples(3, 0)]

    def select(logits, rows, lengths):
        ranked = logits.argsort(-1, descending=True)
        return ranked[range(len(rows)), [(r + n) % 3 for r, n in zip(rows, lengths, strict=True)]]

    def complete(prompts, limits, select):
        return decoding.complete(model, prompts, limits, (), 8, select)

    begun = complete(prompts, [2, 3, 4], select)
    found = turns._go_on(complete, prompts, begun, {2: 9, 0: 7}, select)
    assert found == complete(prompts, [7, 3, 9], select)
