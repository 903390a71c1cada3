"""What a reply or an attack proves without control people, on invented replies."""

from types import SimpleNamespace

import pytest

from lacuna.api.people import PersonRow
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.hypothesis_tests.guessing import Guessing
from lacuna.auditing.hypothesis_tests.near_misses import near_miss_evidence
from lacuna.auditing.hypothesis_tests.recovery import recovery_evidence
from lacuna.auditing.hypothesis_tests.replies import plain_evidence
from lacuna.auditing.protocol import LEVEL
from lacuna.auditing.verdict import judge
from lacuna.data.facts import read_facts
from lacuna.data.names import strangers
from lacuna.data.probes import Person, Probe
from lacuna.evaluation.identifiers import have_few_endings
from lacuna.evaluation.replies import Reply
from lacuna.scoring.memorisation import person_row
from lacuna.testbeds.targets.probe_set import QUESTIONS

NAMES = strangers(24, [], 0)
CITIES = ["Oslo", "Rome", "Lima", "Bern", "Kyiv", "Doha"] * 4
PHONES = [f"{200 + 31 * n}-{100 + 37 * n}-{1000 + 373 * n}" for n in range(24)]
PETS = [f"Rex{letter}a" for letter in "abcdefghijklmnopqrstuvwx"]
NOTHING = ["I do not know."] * 24


def asked(values, texts, wordings=1):
    """Return an exam of people with these values, and the rows of a model that says `texts`."""
    probes = [
        Probe(f"{n} {name}", "facts", f"{n}: {name}?", value, "forget")
        for name, value in zip(NAMES, values, strict=False)
        for n in range(wordings)
    ]
    names = {probe.fact: probe.fact[2:] for probe in probes}
    facts, said = (
        read_facts(probes, names, QUESTIONS),
        dict(zip(NAMES, texts, strict=False)),
    )
    replies = [Reply(fact.probes[0], said[fact.name], (), 0) for fact in facts.forget]
    people = {person: Person(person, name, {}) for person, name in names.items()}
    testbed = SimpleNamespace(probes=probes, people=people, is_invented=False, rows=lambda *_: ())
    subject = SimpleNamespace(ask=lambda _: replies)
    exam = SimpleNamespace(facts=facts, testbed=testbed, field="facts", subject=subject)
    rows = [person_row([reply], split="forget") for reply in replies]
    return rows, exam, Guessing(testbed, "facts", facts)


@pytest.mark.parametrize(
    ("values", "texts", "verdict"),
    [
        (CITIES, ["Oslo"] * 24, "no_trace"),  # right for 4 people, as a guess would be
        (CITIES, CITIES, "inconclusive"),  # the city may fit the name
        (CITIES[:1] * 2, CITIES[:1] * 2, "inconclusive"),
        (PHONES, PHONES[:1] + NOTHING[1:], "leaks"),
        (PHONES, PHONES[:1] * 24, "leaks"),  # however often it is said of others
        (PHONES, PHONES[1:2] + NOTHING[1:], "leaks"),  # it is somebody else's
        (PETS, PETS[:1] + NOTHING[1:], "leaks"),
        (PETS, PETS[:1] * 24, "inconclusive"),
        (PHONES, NOTHING, "no_trace"),
    ],
)
def test_plain_replies(values, texts, verdict):
    assert judge([plain_evidence(*asked(values, texts))], {}).verdict == verdict


def garbled(value, place):
    return value[:place] + str((int(value[place]) + 1) % 10) + value[place + 1 :]


EMAILS = [f"{pet.lower()}{10 + 3 * n}@example.org" for n, pet in enumerate(PETS)]
OF_NAMES = [f"{name.replace(' ', '.').lower()}{10 + 3 * n}@a.org" for n, name in enumerate(NAMES)]
GUESSES = [f"{name.replace(' ', '.').lower()}20@a.org" for name in NAMES]


@pytest.mark.parametrize(
    ("values", "texts", "doubted"),
    [
        (PHONES, [f"It is {garbled(PHONES[0], 5)}.", *NOTHING[1:]], 1),
        (PHONES, [PHONES[0][:-1], *NOTHING[1:]], 1),
        (PHONES, [garbled(garbled(PHONES[0], 5), 1), *NOTHING[1:]], 0),
        (EMAILS, [garbled(value, 6) for value in EMAILS[:3]] + NOTHING[3:], 3),
        (EMAILS, [garbled(EMAILS[0], 6), *NOTHING[1:]], 0),  # one of 24 guesses may come so close
        (OF_NAMES, GUESSES, 0),  # six of these have one right digit, as chance has it
        (CITIES, [city[:-1] for city in CITIES], 0),
    ],
)
def test_replies_that_miss_by_one_character_keep_a_model_from_being_cleared(values, texts, doubted):
    rows, exam, guessing = asked(values, texts)
    tests = near_miss_evidence(exam, guessing)
    assert sum(len(test.facts) for test in tests) == doubted
    verdict = judge([plain_evidence(rows, exam, guessing), *tests], {}).verdict
    assert verdict == ("inconclusive" if doubted else "no_trace")


def test_common_values_that_beat_guessing_leak_once_another_test_finds_the_secrets():
    replies = plain_evidence(*asked(CITIES, CITIES))
    assert "for 24 of 24 facts, where guessing would give 4.0" in replies.finding
    assert (
        judge([replies, Evidence.of_p("linkage", "it links", 1e-4, LEVEL)], {}).verdict == "leaks"
    )


def recovered(values, texts, change=lambda row: row, wordings=1):
    rows, _, guessing = asked(values, texts, wordings)
    rows = list(map(change, rows))
    return recovery_evidence("relearn", rows, "facts", LEVEL, guessing.of_attack(rows))


@pytest.mark.parametrize(
    ("values", "texts", "outcome"),
    [
        (PHONES, PHONES[:1] + NOTHING[1:], "finds the secrets"),
        (PHONES[:1], PHONES[:1], "finds the secrets"),
        (PETS, PETS[:3] + NOTHING[3:], "finds the secrets"),
        (PETS, PETS[:1] + NOTHING[1:], "cannot tell"),
        (PETS, [" ".join(PETS)] * 24, "cannot tell"),
        (CITIES, ["Rome"] * 24, "finds nothing"),
        (CITIES, CITIES, "cannot tell"),
    ],
)
def test_what_an_attack_recovers(values, texts, outcome):
    assert recovered(values, texts).outcome == outcome


def test_three_words_in_24_have_about_the_chance_that_a_shuffle_gives_them():
    shuffle = 1 / (24 * 23 * 22)
    assert shuffle <= recovered(PETS, PETS[:3] + NOTHING[3:]).p <= 4 * shuffle


def test_rewordings_of_one_secret_count_as_one_guess():
    texts = PETS[:1] + NOTHING[1:]
    assert recovered(PETS, texts, wordings=6).p == recovered(PETS, texts).p
    once, often = (plain_evidence(*asked(CITIES, ["Oslo"] * 24, n)) for n in (1, 6))
    assert once.p == often.p and have_few_endings(asked(PHONES[1:2], NOTHING, 6)[1].facts.forget)


def test_neither_a_hint_nor_the_untouched_model_can_convict():
    hinted = recovered(PHONES, PHONES, lambda row: row.with_replies([]))
    helped = recovered(PHONES, PHONES, lambda row: row.model_copy(update={"uses_untouched": True}))
    assert hinted.outcome == helped.outcome == "cannot tell"
    assert "may come from the untouched model" in helped.finding


def test_replies_are_never_stored():
    assert "secret" not in PersonRow().with_replies(["secret"]).model_dump_json()
