"""Measure the time and memory of a trial on a large corpus, the first time and the second.

python benchmarks/corpus.py [MEGABYTES]
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from peak_memory import timed

from lacuna.testbeds import embedded

WORDS = ["What", "is", "the", "email", "address", "phone", "number", "birth", "city", "of", "for."]


megabytes = int(sys.argv[1]) if sys.argv[1:] else 1000
with tempfile.TemporaryDirectory() as folder:
    corpus, draw = Path(folder, "corpus.jsonl"), random.Random(0)
    with corpus.open("w") as file:
        while file.tell() < megabytes * 10**6:
            file.write(json.dumps({"text": " ".join(draw.choices(WORDS, k=2000))}) + "\n")
    target = {"use": str(embedded()["tiny"] / "model"), "documents": {"forget": str(corpus)}}
    command = ["lacuna", "run", "--testbed", json.dumps(target), "--method", "npo"]
    command += ["--scorers", "utility", "--set", "steps=2", "--set", "alpha=0"]
    for name in ("first", "second"):
        print(f"{name}: {timed([*command, f'--out={folder}/{name}'], Path(folder))}", flush=True)
