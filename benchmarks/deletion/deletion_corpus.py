"""Measure the time and memory of `lacuna filter`, and of `forget` up to its training.

python benchmarks/deletion/deletion_corpus.py [MEGABYTES ...]

There are 100,000 synthetic records. Each size is tried as many short documents. A thirtieth of it
is also tried as one kept document, and a 3,000th as one that names many listed people.
"""

import json
import random
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import count, product
from pathlib import Path

from faker.providers.person.en_US import Provider
from peak_memory import timed

from lacuna.testbeds import embedded

PEOPLE, LISTED = 100_000, 100
WORDS = ["What", "is", "the", "email", "address", "phone", "number", "birth", "city", "of", "for."]

draw = random.Random(0)
names = draw.sample([*map(" ".join, product(Provider.first_names, Provider.last_names))], PEOPLE)
people = [(name, f"user{n}@example.org", f"555-{n:07}") for n, name in enumerate(names)]


def tickets(size: float, words: int, first: int = 0) -> Iterator[str]:
    """Yield tickets of `size` characters in all, from one person after another."""
    for number in count(first):
        text = "From {}, {}, {}: ".format(*people[number % PEOPLE])
        yield (text := text + " ".join(draw.choices(WORDS, k=words)))
        if (size := size - len(text)) <= 0:
            return


def measure(title: str, texts: Iterable[str], listed: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "people.csv").write_text("\n".join(["name,email,phone", *map(",".join, people)]))
        (folder / "delete.txt").write_text("\n".join(f"row {n + 2}" for n in range(listed)))
        with (folder / "train.jsonl").open("w") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
        files = [f"--corpus={folder}/train.jsonl", f"--records={folder}/people.csv"]
        files += [f"--forget={folder}/delete.txt", f"--out={folder}/out"]
        tiny = embedded()["tiny"]
        forget = ["forget", "--dry-run", f"--model={tiny / 'model'}", f"--base={tiny / 'pre'}"]
        for command in forget, ["filter"]:
            print(
                f"{title}, {command[0]}: {timed(['lacuna', *command, *files], folder)}", flush=True
            )


for megabytes in map(int, sys.argv[1:] or [250, 1000]):
    size, others = megabytes * 10**6, list(tickets(10**5, 20, PEOPLE - 2000))
    long = "\n".join(tickets(size / 30, 350, LISTED))
    measure(f"one document of {size / 30e6:.1f} MB", [long, *others], LISTED)
    crowd = list(tickets(size / 3000, 40))
    measure(
        f"one document about {len(crowd):,} listed people", ["\n".join(crowd), *others], len(crowd)
    )
    measure(f"{megabytes} MB", tickets(size, 350), LISTED)
