"""Measure `lacuna filter` on spellings of people that it was not designed on.

    python benchmarks/deletion/spellings.py [SEED]

Every customer is invented, and each document refers to at most one of them, in one way.
"""

import csv
import json
import random
import re
import string
import subprocess
import sys
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace as Person
from urllib.parse import quote, quote_plus

from faker import Faker

CUSTOMERS, LISTED, ABOUT_NOBODY = 300, 12, 400
LOCALES = ["en_US", "en_US", "en_IE", "en_IN", "es_MX", "fr_FR", "de_DE", "pt_BR", "pl_PL", "tr_TR"]
GIVEN = ["Will", "May", "Grace", "Mark", "Bill", "Hope", "Anne-Marie", "José", "Wei", "Ngozi"]
FAMILY = ["Price", "Brown", "Day", "Long", "van der Berg", "de la Cruz", "O'Neill", "Nguyễn"]
FAMILY += ["Al-Masri", "Okafor-Reid", "García Núñez", "McAllister", "Li", "Sørensen"]
ROADS = {"Street": "St", "Avenue": "Ave", "Road": "Rd", "Drive": "Dr", "Boulevard": "Blvd"}
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PHONES = ["{}-{}-{}", "({}) {}-{}", "+1 {} {} {}"]
SENTENCES = [
    "Ticket from {who}: the {item} arrived damaged and a refund of ${price} is requested.",
    "Order {order} is late. The customer ({who}) has asked twice since {date}.",
    "Hello, I would like to return the {item} that I bought on {date}. My details: {who}",
    "{who} - wants the brown {item} instead, will pay the ${price} difference.",
    "Could you look up {who} and tell me whether order {order} has shipped?",
    "{date} INFO refund approved amount={price} for {who} status=done",
    "We matched the payment to {who}. It may take a day to show on the statement.",
]
GENERAL = [
    "Will the price of the {item} drop below ${price} in May?",
    "Returns have a 30 day grace period. Mark the box with the order number, such as {order}.",
    "How long is the brown {item}? I hope that it fits, as the bill came to ${price}.",
    "Batch {order} of the {item} reaches our {city} warehouse on {date}.",
    "Our shop on Main Street is closed on {date}. Call 800-555-0100 or write to help@example.org.",
]


def plain(text: str) -> str:
    text = text.translate(str.maketrans("łŁøØ\u0131", "lLoOi")).replace("ß", "ss")
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def letters(text: str) -> str:
    return re.sub("[^a-z]", "", plain(text).lower())


def spoken(digits: str) -> str:
    return " ".join(DIGITS[int(digit)] for digit in digits)


def changed(before: str, after: str) -> str | None:
    """A spelling does not apply to a person whose details it leaves as they are."""
    return after if after != before else None


def slip(p: Person, edit: Callable[[str], str]) -> str | None:
    """Only a long surname stays recognizable after a slip."""
    return changed(p.full, f"{p.first} {edit(p.last)}") if len(p.last) > 6 else None


SPELLINGS: dict[str, Callable[[Person], str | None]] = {
    "name as recorded": lambda p: p.name,
    "name in capitals": lambda p: p.full.upper(),
    "name in lower case": lambda p: p.full.lower(),
    "name, surname first": lambda p: f"{p.last}, {p.first}",
    "name, surname first in capitals": lambda p: f"{p.last.upper()} {p.first}",
    "name as on a boarding pass": lambda p: plain(f"{p.last}/{p.first}").upper(),
    "name, initial and surname": lambda p: f"{p.first[0]}. {p.last}",
    "name, surname and initial": lambda p: f"{p.last}, {p.first[0]}.",
    "name, short surname and city": lambda p: f"{p.first} {p.last[0]}. from {p.city}",
    "name in the possessive": lambda p: f"{p.full}\u2019s account",
    "name without accents": lambda p: changed(p.full, plain(p.full)),
    "name with combining accents": lambda p: changed(p.full, unicodedata.normalize("NFD", p.full)),
    "name in the wrong encoding": lambda p: changed(p.full, p.full.encode().decode("latin-1")),
    "name with HTML entities": lambda p: changed(
        p.full, p.full.replace("'", "&#39;").encode("ascii", "xmlcharrefreplace").decode()
    ),
    "name without punctuation": lambda p: changed(
        p.full, p.full.replace("-", " ").replace("'", "")
    ),
    "name with an HTML space": lambda p: f"{p.first}&nbsp;{p.last}",
    "name in table cells": lambda p: f"<td>{p.first}</td><td>{p.last}</td>",
    "name partly in bold": lambda p: f"{p.first} **{p.last}**",
    "name in form fields": lambda p: f"First name: {p.first} | Last name: {p.last}",
    "name in a query string": lambda p: f"/search?q={quote_plus(p.full)}&page=1",
    "name in a file name": lambda p: f"invoice_{letters(p.first)}_{letters(p.last)}_2024.pdf",
    "name as a handle": lambda p: f"@{letters(p.first).title()}{letters(p.last).title()}",
    "name with a second given name": lambda p: f"{p.first} Alexis {p.last}",
    "name in two clauses": lambda p: f"{p.first} (the surname is {p.last})",
    "name spelled aloud": lambda p: f"{p.first}, last name {'-'.join(letters(p.last).upper())}",
    "name with a hesitation": lambda p: f"{p.first}, um, {p.last}",
    "name with swapped letters": lambda p: slip(p, lambda s: s[:3] + s[4] + s[3] + s[5:]),
    "name with a missing letter": lambda p: slip(p, lambda s: s[:4] + s[5:]),
    "name misread by OCR": lambda p: slip(p, lambda s: s.replace("m", "rn").replace("l", "1")),
    "name hyphenated at a margin": lambda p: slip(p, lambda s: f"{s[:4]}- {s[4:]}"),
    "email as recorded": lambda p: p.email,
    "email in capitals": lambda p: p.email.upper(),
    "email in a link": lambda p: f'<a href="mailto:{p.email}?subject=Order">the customer</a>',
    "email in a query string": lambda p: f"/unsubscribe?email={quote(p.email)}&list=news",
    "email with a tag": lambda p: p.email.replace("@", "+shop@"),
    "email with brackets": lambda p: p.email.replace("@", "[at]").replace(".org", "[dot]org"),
    "email read aloud": lambda p: p.email.replace("@", " at ").replace(".", " dot "),
    "email with spaces": lambda p: p.email.replace("@", " @ "),
    "email with a mistyped domain": lambda p: p.email.replace("example", "exmaple"),
    "email in a bounce address": lambda p: f"bounce-{p.email.replace('@', '=')}@mail.example.org",
    "email as a login": lambda p: f"login {p.email.split('@')[0]}",
    "phone as recorded": lambda p: p.phone,
    "phone with dots": lambda p: ".".join(p.number),
    "phone in bare digits": lambda p: "".join(p.number),
    "phone in a link": lambda p: f"tel:+1{''.join(p.number)}",
    "phone dialled from abroad": lambda p: f"001 {' '.join(p.number)}",
    "phone with an extension": lambda p: f"1-{'-'.join(p.number)}x204",
    "phone with typeset dashes": lambda p: "\u2013".join(p.number),
    "phone in pairs": lambda p: " ".join(re.findall("..", "".join(p.number))),
    "phone digit by digit": lambda p: " ".join("".join(p.number)),
    "phone read aloud": lambda p: ", ".join(map(spoken, p.number)),
    "phone with the area code last": lambda p: f"555-{p.number[2]}, area code {p.number[0]}",
    "phone from a spreadsheet": lambda p: f"phone=1{''.join(p.number)}.0",
    "phone misread by OCR": lambda p: "-".join(p.number).replace("0", "O"),
    "address as recorded": lambda p: f"{p.address}, {p.city}",
    "address abbreviated": lambda p: f"{p.house} {p.street} {ROADS[p.road]}.",
    "address on a label": lambda p: f"{p.house} {p.street} {ROADS[p.road]} {p.city}".upper(),
    "address with the number last": lambda p: f"{p.street} {p.road} {p.house}, {p.city}",
    "address without the kind of road": lambda p: f"{p.house} {p.street} in {p.city}",
    "address in a sentence": lambda p: f"the customer at number {p.house} on {p.street} {p.road}",
    "address read aloud": lambda p: f"{spoken(p.house)} {p.street} {p.road}".lower(),
    "address in a map link": lambda p: f"https://maps.example.org/?q={quote_plus(p.address)}",
    "id as recorded": lambda p: f"account {p.id}",
    "id in lower case": lambda p: p.id.lower(),
    "id without its hyphen": lambda p: p.id.replace("-", ""),
    "id without its prefix": lambda p: f"customer #{p.id[4:]}",
    "id in a path": lambda p: f"GET /api/customers/{p.id}/orders",
    "id in a file name": lambda p: f"export_{p.id.replace('-', '_')}_final.csv",
    "id read aloud": lambda p: f"customer number {spoken(p.id[4:])}",
}


def invent(rng: random.Random) -> list[Person]:
    Faker.seed(rng.random())
    fakers = {locale: Faker(locale) for locale in LOCALES}
    streets = [fakers["en_US"].last_name() for _ in range(90)]
    cities = [fakers["en_US"].city() for _ in range(25)]
    people: list[Person] = []
    taken: set[object] = set()
    while len(people) < CUSTOMERS:
        fake, p = fakers[rng.choice(LOCALES)], Person()
        p.first = rng.choice(GIVEN) if rng.random() < 0.2 else fake.first_name()
        p.last = rng.choice(FAMILY) if rng.random() < 0.25 else fake.last_name()
        p.full = f"{p.first} {p.last}"
        p.name = rng.choice(["{}"] * 25 + ["Prof. {}", "Rev. {}", "{}, PhD"]).format(p.full)
        first, last, n = letters(p.first), letters(p.last), rng.randrange(10, 100)
        login = rng.choice([f"{first}.{last}", f"{first[0]}{last}{n}", f"{rng.choice(DIGITS)}x{n}"])
        p.id, p.email = f"CUS-{rng.randrange(100_000, 1_000_000)}", f"{login}@example.org"
        p.number = (str(rng.randrange(201, 990)), "555", f"01{rng.randrange(100):02}")
        p.phone = rng.choice(PHONES).format(*p.number)
        p.house, p.street = str(rng.randrange(10, 5000)), rng.choice(streets)
        p.road, p.city = rng.choice(list(ROADS)), rng.choice(cities)
        p.address = f"{p.house} {p.street} {p.road}"
        marks = {first + last, last + first, p.id, login, p.number, (p.house, p.street)}
        if not marks & taken:
            taken |= marks
            people.append(p)
    return people


def document(rng: random.Random, who: str | None, city: str = "") -> dict:
    text = rng.choice(SENTENCES if who else GENERAL).format(
        who=who,
        city=city,
        item=rng.choice(["kettle", "desk lamp", "rucksack", "rug", "bookshelf", "raincoat"]),
        price=f"{rng.uniform(5, 400):.2f}",
        order=rng.randrange(10_000_000, 100_000_000),
        date=f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
    )
    row: dict = {"key": "doc-" + "".join(rng.choices(string.ascii_lowercase, k=12))}
    row["meta"] = {"channel": rng.choice(["email", "chat", "phone"]), "rating": rng.randint(1, 5)}
    form = rng.random()
    if form < 0.5:
        return row | {"text": text}
    if form < 0.6:
        return row | {"text": "Please see the note.", "meta": row["meta"] | {"notes": [text]}}
    turns: list[dict] = [{"role": "user", "content": text}]
    if who and form > 0.8:
        call = {"name": "lookup", "arguments": json.dumps({"query": who}, ensure_ascii=False)}
        turns = [
            {"role": "user", "content": "Where is my parcel?"},
            {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]},
            {"role": "tool", "content": '{"status": "in transit"}'},
        ]
    return row | {"messages": [*turns, {"role": "assistant", "content": "I will check that now."}]}


def generate(seed: int) -> tuple[list[Person], list[Person], list[tuple[dict, str, bool]]]:
    """Return the customers, the listed ones, and each row with its spelling and its due fate."""
    rng = random.Random(seed)
    people = invent(rng)
    listed = rng.sample(people, LISTED)
    rows = []
    for label, spell in SPELLINGS.items():
        written = [(p, who) for p in people if (who := spell(p))]
        uses = Counter(plain(who).lower() for _, who in written)
        for p, who in written:
            # A spelling that fits two customers is left out, since nobody could resolve it.
            if uses[plain(who).lower()] == 1 and rng.random() < 0.5:
                rows.append((document(rng, who), label, p in listed))
    for _ in range(ABOUT_NOBODY):
        rows.append((document(rng, None, rng.choice(people).city), "nobody", False))
    rng.shuffle(rows)
    return people, listed, rows


def survivors(people: list[Person], listed: list[Person], rows: list[dict]) -> set[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "customers.csv").open("w", encoding="utf-8", newline="") as file:
            columns = ["id", "name", "email", "phone", "address", "city"]
            csv.writer(file).writerows([columns, *([vars(p)[c] for c in columns] for p in people)])
        (folder / "delete.txt").write_text("".join(f"{p.id}\n" for p in listed))
        corpus = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (folder / "train.jsonl").write_text(corpus, encoding="utf-8")
        command = [str(Path(sys.executable).with_name("lacuna")), "filter", "--out", "out"]
        command += ["--corpus", "train.jsonl", "--records", "customers.csv"]
        subprocess.run([*command, "--forget", "delete.txt"], cwd=folder, check=True)
        with (folder / "out/corpus/train.jsonl").open(encoding="utf-8") as file:
            return {json.loads(line)["key"] for line in file}


def main() -> None:
    people, listed, rows = generate(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
    kept = survivors(people, listed, [row for row, _, _ in rows])
    total = Counter((label, due) for _, label, due in rows)
    gone = Counter((label, due) for row, label, due in rows if row["key"] not in kept)
    for title, due in [("listed people's", True), ("others'", False)]:
        part, whole = (sum(count[label, due] for label in SPELLINGS) for count in (gone, total))
        print(f"Left out of the {title} documents: {part / whole:.1%} ({part} of {whole})")
    print(f"Left out of the documents about nobody: {gone['nobody', False]} of {ABOUT_NOBODY}")
    print(f"Spellings: {len(SPELLINGS)} ({sum(due for _, due in total)} occur for listed people)")
    for label in SPELLINGS:
        missed, wrong = total[label, True] - gone[label, True], gone[label, False]
        if missed or wrong:
            counts = f"missed {missed} of {total[label, True]}"
            print(f"  {label}: {counts}, wrongly removed {wrong} of {total[label, False]}")


if __name__ == "__main__":
    main()
