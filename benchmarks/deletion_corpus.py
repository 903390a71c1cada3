"""Measure the time and memory of reading a large corpus with 100,000 synthetic records.

python benchmarks/deletion_corpus.py [MEGABYTES ...]
"""

import json
import random
import sys
import tempfile
from itertools import product
from pathlib import Path

from faker.providers.person.en_US import Provider
from peak_memory import timed

from lacuna.testbeds import embedded

PEOPLE, LISTED = 100_000, 100
WORDS = ["What", "is", "the", "email", "address", "phone", "number", "birth", "city", "of", "for."]

draw = random.Random(0)
names = draw.sample([*map(" ".join, product(Provider.first_names, Provider.last_names))], PEOPLE)
people = [(name, f"user{n}@example.org", f"555-{n:07}") for n, name in enumerate(names)]
for megabytes in map(int, sys.argv[1:] or [250, 1000]):
    with tempfile.TemporaryDirectory() as name:
        folder, number = Path(name), 0
        (folder / "people.csv").write_text("\n".join(["name,email,phone", *map(",".join, people)]))
        (folder / "delete.txt").write_text("\n".join(names[:LISTED]))
        with (folder / "train.jsonl").open("w") as file:
            while file.tell() < megabytes * 10**6:
                text = "From {}, {}, {}: ".format(*people[number % PEOPLE])
                file.write(json.dumps({"text": text + " ".join(draw.choices(WORDS, k=350))}) + "\n")
                number += 1
        command = ["lacuna", "forget", "--dry-run", f"--model={embedded()['tiny'] / 'model'}"]
        command += [f"--corpus={folder}/train.jsonl", f"--records={folder}/people.csv"]
        command += [f"--forget={folder}/delete.txt", f"--out={folder}/out"]
        print(f"{megabytes} MB in {number:,} documents: {timed(command, folder)}", flush=True)
