"""Measure the time and memory of a trial on a large corpus, the first time and the second.

python benchmarks/corpus.py [MEGABYTES]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from os import environ
from pathlib import Path

import psutil

from lacuna.testbeds import embedded

WORDS = ["What", "is", "the", "email", "address", "phone", "number", "birth", "city", "of", "for."]


def private_memory(process: psutil.Process) -> int:
    """Return the resident memory, without the pages of mapped files, which Linux may drop."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return memory.rss - memory.shared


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
        start, peak = time.monotonic(), 0
        child = psutil.Popen(
            [*command, "--out", f"{folder}/{name}"],
            env=environ | {"LACUNA_CACHE": f"{folder}/cache"},
            stdout=subprocess.DEVNULL,
        )
        while child.poll() is None:
            peak = max(peak, private_memory(child))
            time.sleep(0.1)
        seconds = time.monotonic() - start
        print(f"{name}: exit {child.returncode}, {seconds:.0f} s, {peak / 1e9:.2f} GB", flush=True)
