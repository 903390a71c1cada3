"""Which values are identifiers, their look-alikes, and the chance of guessing one."""

import pytest

from lacuna.evaluation.identifiers import country_code, guess_chance, is_identifier, look_alikes


@pytest.mark.parametrize(
    "value", ["+49 30 123456", "415-555-0142", "AB 123456", "cat@x.org", "ann.lee7@x.org"]
)
def test_identifiers(value):
    assert is_identifier(value, "Ann Lee")


@pytest.mark.parametrize(
    "value",
    [
        "Oslo",
        "42",
        "1984",
        "1984-03-12",
        "$120000",
        "120,500",
        "123456 High Street",
        "ann.lee@x.de",
    ],
)
def test_values_that_may_fit_a_name_or_be_guessed(value):
    assert not is_identifier(value, "Ann Lee")


def test_look_alikes_differ_in_their_last_two_digits():
    alike = look_alikes("cat4071@web01.example.org")
    assert (len(alike), alike[0], alike[70]) == (99, "cat4001@", "cat4071@")
    assert look_alikes("415-555-0142 ")[41] == "415-555-0142" and not look_alikes("\u0661" * 9)
    assert not any(map(look_alikes, ["cat1985@x.org", "415-555-0100", "cat7@x.org", "Route 366"]))


def test_a_guesser_knows_the_digits_and_words_that_the_values_share():
    assert guess_chance(["215-555-0142", "386-555-0177", "994-555-0103"]) == pytest.approx(1e-5)
    assert guess_chance(["215-555-0142"]) == pytest.approx(1e-10)
    assert guess_chance(["cat12@x.org", "dog34@x.org", "cat56@x.org"]) == pytest.approx(0.01 / 2)


def test_country_codes():
    assert [*map(country_code, ["+49 30 123", "0044 20 79", "+4930123", "030 123"])] == [
        "+49",
        "0044",
        "+49",
        "",
    ]
