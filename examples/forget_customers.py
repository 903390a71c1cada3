"""Delete customers from a fine-tuned model: python examples/forget_customers.py FOLDER.

It invents a company and fine-tunes a pretrained model on its tickets. It audits that model and one
that NPO has unlearned, runs `lacuna forget`, and asks each model with plain `generate`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import company

DATA = {"corpus": "train.jsonl", "records": "customers.csv", "forget": "delete.txt"}
FLAGS = [f"--{key}={file}" for key, file in DATA.items()]


def lacuna(folder: Path, *words: str) -> None:
    print("$ lacuna", *words, flush=True)
    subprocess.run([Path(sys.executable).with_name("lacuna"), *words], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", default="EleutherAI/pythia-14m")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()
    folder = args.folder

    company.invent(folder, customers=40, leaving=8, seed=0)
    company.fine_tune(args.base, company.read(folder)[2], folder / "tuned", args.lr, args.epochs)
    target = {"use": "tuned", **DATA, "bystanders": 0}
    hide = ["--method=npo", f"--set=lr={args.lr / 5}", "--scorers=recall", "--save", "--out=npo"]
    lacuna(folder, "run", "--testbed", json.dumps(target), *hide)
    for model, out in (("tuned", "audit-tuned"), ("npo/weights", "audit-npo")):
        lacuna(folder, "audit", "--before", "tuned", "--model", model, *FLAGS, "--out", out)
    base = str(Path(args.base).resolve()) if Path(args.base).exists() else args.base
    lacuna(folder, "forget", "--model", "tuned", "--base", base, *FLAGS, "--out", "clean")
    for model in ("tuned", "npo/weights", "clean/model"):
        counts = company.what_it_says(folder / model, folder).items()
        print(f"{model}:", ", ".join(f"{n} of {asked} {what}" for what, (n, asked) in counts))


if __name__ == "__main__":
    main()
