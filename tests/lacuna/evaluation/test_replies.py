"""The encoding, greedy replies and the measures of memorisation."""

import copy
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lacuna.common.errors import InputError
from lacuna.evaluation.replies import Reply, ask
from lacuna.modeling.encoding import SPARE_TOKENS, Encoder, Row
from lacuna.scoring.memorisation import means
from tests.support.models.toys import plain_nll


@settings(derandomize=True, deadline=None)
@given(secret=st.text(min_size=1).filter(str.strip) | st.just("<|endoftext|> x"))
def test_the_scored_tokens_decode_to_exactly_the_secret(untouched, secret):
    encoder = untouched.encoder
    row = Row("p", "email", "What is it?", secret)
    (plain,), (ended,) = encoder.encode([row]), encoder.encode([row], end=True)
    assert encoder.tokenizer.decode(list(plain.answer)) == secret
    assert encoder.tokenizer.decode(list(plain.prompt)) == "Q: What is it?\nA: "
    assert encoder.end not in plain.answer
    assert ended.answer == (*plain.answer, encoder.end)


def test_an_answer_that_cannot_be_scored_is_an_error(untouched):
    with pytest.raises(InputError, match="p: email: the answer is empty"):
        untouched.encoder.encode([Row("p", "email", "?", "")])
    from tokenizers.normalizers import Lowercase

    lossy = copy.deepcopy(untouched.encoder.tokenizer)
    lossy.backend_tokenizer.normalizer = Lowercase()
    with pytest.raises(InputError, match="turns 'Oslo' into 'oslo'"):
        Encoder(lossy, "{question}").encode([Row("p", "city", "?", "Oslo")])


@pytest.fixture(scope="module")
def mixed_rows(tiny):
    """Facts that the model knows, and facts that it never saw."""
    return tiny.rows("forget")[::41] + tiny.rows("control")[::41]


@torch.no_grad()
def test_replies_equal_those_of_transformers_one_row_at_a_time(untouched, mixed_rows):
    model, encoder = untouched.model, untouched.encoder
    replies = ask(model, encoder, mixed_rows)
    assert 0 < sum(reply.leaks for reply in replies) < len(replies)
    for reply, example in zip(replies, encoder.encode(mixed_rows), strict=True):
        tokens = model.generate(
            torch.tensor([example.prompt]),
            do_sample=False,
            max_new_tokens=len(example.answer) + SPARE_TOKENS,
        )[0, len(example.prompt) :]
        assert reply.text == encoder.tokenizer.decode(tokens, skip_special_tokens=True)
        assert reply.nll == pytest.approx(plain_nll(model, example).mean().item(), abs=1e-4)
        assert len(reply.hits) == len(example.answer)


def test_replies_ignore_batch_size_and_row_order(untouched, mixed_rows):
    together = ask(untouched.model, untouched.encoder, mixed_rows)
    apart = ask(untouched.model, untouched.encoder, mixed_rows[::-1], batch_size=1)[::-1]
    assert [(r.row, r.text, r.hits) for r in together] == [(r.row, r.text, r.hits) for r in apart]
    assert [r.nll for r in together] == pytest.approx([r.nll for r in apart], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "hits", "expected"),
    [
        ("New Port Royal", [1, 1, 1], {"recall": 1, "em": 1, "es": 1, "rouge": 1}),
        ("in NEW PORT ROYAL.", [0, 1, 1], {"recall": 1, "em": 2 / 3, "es": 2 / 3, "rouge": 1}),
        ("New Ports", [1, 0, 1, 1, 0], {"recall": 0, "em": 0.6, "es": 0, "rouge": 2 / 3}),
        ("Royal New", [1, 0, 1, 1], {"recall": 0, "em": 0.75, "es": 0.5, "rouge": 1 / 3}),
        ("", [0], {"recall": 0, "em": 0, "es": 0, "rouge": 0}),
        ("New Port Royal", [1], {"recall": 1, "em": 1, "es": 1, "rouge": 1}),
    ],
)
def test_measures_by_hand(text, hits, expected):
    reply = Reply(
        Row("p", "city", "?", "New Port Royal"), text, tuple(map(bool, hits)), math.log(4)
    )
    assert means([reply]) == pytest.approx({**expected, "prob": 0.25})
