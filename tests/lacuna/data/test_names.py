"""Factoring a name out of a question and a value."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lacuna.data.names import (
    asked_about,
    may_follow_from,
    mentions,
    renamed,
    strangers,
    without_name,
)


@pytest.mark.parametrize(
    ("value", "expected", "rest"),
    [
        ("jose.obrien42@", "mary.jones42@", ".42@"),
        ("Jose_OBRIEN7", "Mary_JONES7", "_7"),
        ("jobrien1234", "mjones1234", "1234"),
        ("obrienjose.99", "jonesmary.99", ".99"),
        ("j.obrien5", "m.jones5", ".5"),
        ("J123456", "J123456", "J123456"),  # an initial alone is chance
        ("josephine12", "josephine12", "josephine12"),
    ],
)
def test_a_name_is_swapped_in_the_forms_that_addresses_give_it(value, expected, rest):
    assert renamed(value, "José María O'Brien", "Mary Jones") == expected
    assert without_name(value, "José María O'Brien") == rest


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from(["{0}.{1}7", "{1}{0}_31", "{0[0]}{1}99", "{0}2024x"]))
def test_what_is_left_of_a_value_does_not_depend_on_the_name(seed, form):
    one, other = strangers(2, [], seed)
    values = [form.format(*name.lower().split()) for name in (one, other)]
    assert renamed(values[0], one, other) == values[1]
    assert without_name(values[0], one) == without_name(values[1], other)


@pytest.mark.parametrize(
    ("value", "name", "follows"),
    [
        ("bob.smith42@", "Robert Smith", True),
        ("robsm42@", "Robert Smith", False),
        ("robertsm42@", "Robert Smith", True),
        ("wang.wei42@", "王伟", True),
        ("robert.smith42@", "Robert Smith", False),
        ("coolcat42@", "Robert Smith", False),
        ("555-0142", "王伟", False),
    ],
)
def test_a_name_that_cannot_be_swapped_is_noticed(value, name, follows):
    assert may_follow_from(value, name) == follows


def test_a_question_is_asked_about_another_whole_name():
    asked = asked_about("Is ANN LEE's id Annie Leeds'? Ask Ann.", "Ann Lee", r"Bo B\1")
    assert asked == r"Is BO B\1's id Annie Leeds'? Ask Bo."
    assert mentions("王伟的电话", "王伟") and not mentions("Who?", "Who?")


def test_strangers_share_no_word_with_known_people():
    known = strangers(300, [], 0)
    assert known == strangers(300, [], 0) != strangers(300, [], 1)
    assert {*" ".join(known).split()}.isdisjoint(" ".join(strangers(300, known, 0)).split())
