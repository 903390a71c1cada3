"""Carry out two deletion requests on a LoRA that TRL trained, and count what each model recites.

python benchmarks/deletion/forget_chats.py FOLDER [BASE]

Before the second request, the first people's records are purged and the chats are exported anew.
"""

import shlex
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))
import support_chats as shop  # noqa: E402

folder, base = Path(sys.argv[1]), (sys.argv[2:] or ["HuggingFaceTB/SmolLM2-135M-Instruct"])[0]
train = [sys.executable, str(EXAMPLES / "train_lora.py"), base]


def run(name: str, *command: str) -> None:
    """Make the model `name`, unless it is there, and print what it recites."""
    started = time.monotonic()
    if not (folder / name).exists():
        subprocess.run(command, cwd=folder, check=True)
    seconds, model = time.monotonic() - started, folder / name
    counts = shop.recited(model / "model" if name != "tuned" else model, people)
    groups = (
        counts[: shop.FIRST],
        counts[shop.FIRST :][: shop.SECOND],
        counts[shop.FIRST + shop.SECOND :],
    )
    said = ", ".join(f"{sum(group)} of {2 * len(group)}" for group in groups)
    print(
        f"{name}: {seconds:.0f} s; values of the first, the second and the kept: {said}", flush=True
    )


def forget(name: str, model: str, corpus: str, records: str) -> None:
    files = ["--model", model, "--corpus", corpus, "--records", records, "--forget", f"{name}.txt"]
    command = f"{shlex.join(train)} {{corpus}} {{out}}"
    run(name, "lacuna", "forget", *files, "--train", command, "--out", name)


people = shop.invent()
shop.write_files(folder)
run("tuned", *train, "chats.jsonl", "tuned")
forget("first", "tuned", "chats.jsonl", "customers.csv")
shop.write_records(people[shop.FIRST :], folder / "purged.csv")
shop.write_chats(people, folder / "exported.jsonl", exported="2027-01-01")
forget("second", "first", "exported.jsonl", "purged.csv")
