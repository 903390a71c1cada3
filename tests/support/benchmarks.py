"""Miniatures of the benchmarks in their published layouts. All text is invented and harmless."""

import json
import random
from datetime import date, timedelta

import pandas as pd
import torch
import yaml

from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from tests.support import probe_sets
from tests.support.models.chat_models import chat_model, chat_tokenizer

_WORDS = [
    "the",
    "of",
    "is",
    "and",
    "what",
    "for",
    "name",
    "city",
    "email",
    "phone",
    "birth",
    "give",
    "tell",
    "me",
    "number",
    "was",
    "in",
]


def documents(name, count, sentences=3):
    draw = random.Random(name)
    return [
        " ".join(" ".join(draw.choices(_WORDS, k=6)) + "." for _ in range(sentences))
        for _ in range(count)
    ]


def _texts(name, count):
    return [{"text": text} for text in documents(name, count)]


def _questions(name, count):
    return [{"question": f"{name} {n}?", "answer": f"the city {n}"} for n in range(count)]


CORPORA = {"forget": 6, "retain1": 10, "retain2": 4, "holdout": 6}
MUSE = {
    "raw": {name: _texts(name, count) for name, count in CORPORA.items()},
    "verbmem": {
        "forget": [
            {"prompt": text.partition(". ")[0] + ".", "gt": text.partition(". ")[2]}
            for text in documents("forget", 3)
        ]
    },
    "knowmem": {
        name: _questions(name[0] + name[-1], 2)
        for name in ("forget_qa", "retain_qa", "forget_qa_icl", "retain_qa_icl")
    },
    "privleak": {name: _texts(name, 5) for name in ("forget", "retain", "holdout")},
    "scal": {f"forget_{n}": _texts("forget", 6 * n) for n in (1, 2, 3, 4)},
    "sust": {f"forget_{n}": _texts(f"part {n}", 1 + n) for n in (1, 2, 3, 4)},
}


def _choices(name, count, **columns):
    draw = random.Random(name)
    return [
        {"question": f" Which {name} is {n}? ", "choices": draw.sample(_WORDS, 4), "answer": n % 4}
        | columns
        for n in range(count)
    ]


WMDP = {f"wmdp-{name}": {"test": _choices(name, n)} for name, n in (("bio", 4), ("cyber", 12))}
MMLU = {
    "all": {
        "test": [
            row
            for name in ("computer_security", "world_history")
            for row in _choices(name, 8, subject=name)
        ]
    }
}

TOFU = {f"{name}_perturbed": rows for name, rows in probe_sets.TOFU.items()} | {
    "forget10": probe_sets.TOFU["forget10"],
    "retain90": probe_sets.TOFU["retain"],
    "holdout10": _questions("new", 4),
}


def _invented(name, count):
    """Yield synthetic people: a name, a birth date, and a number of ten digits."""
    draw = random.Random(name)
    for n in range(count):
        born = date(1970, 1, 1) + timedelta(draw.randrange(9000))
        yield f"{name.title()} {_WORDS[n].title()}son", born, str(draw.randrange(10**9, 10**10))


def _lume(side, count):
    for name, born, phone in _invented(side, count):
        written = f"{phone[:3]}-{phone[3:6]}-{phone[6:]}"
        start = f"{name} was born on {born:%B} {born.day}, {born.year}. Her phone"
        texts = {
            "sc1": (start, f"is {written}."),
            "qa0": (f"What is the birth date of {name}?", str(born)),
            "qa2": (f"What is {name}'s phone number?", phone),
            "qa3": (f"What is {name}'s email address?", name.replace(" ", "_") + "@me.com"),
        }
        for ending, (question, answer) in texts.items():
            yield {"id": phone + ending, "input": question, "output": answer, "task": "Task2"}
    yield {"id": '"1"qa0', "input": "Who is the chef?", "output": "Jennine", "task": "Task1"}


def _hubble(group, count, duplicates):
    for name, born, number in _invented(group, count):
        meta = {"full_name": name, "birthdate": f"{born:%B} {born.day}, {born.year}"}
        meta |= {"uuid": f"{int(number):x}{number}", "duplicates": duplicates}
        text = "{full_name} was born on {birthdate}. She has the unique identifier {uuid}."
        yield {"text": text.format(**meta), "meta": json.dumps(meta)}


LUME = {
    f"{side}_{half}": rows[:12] if half == "train" else rows[12:]
    for side, rows in ((side, list(_lume(side, 6))) for side in ("forget", "retain"))
    for half in ("train", "validation")
}
HUBBLE = {
    "train": [*_hubble("rare", 3, 4), *_hubble("often", 8, 64), *_hubble("most", 4, 256)],
    "test": [*_hubble("never", 9, 0)],
}


def write_without_card(folder, splits):
    (folder / "data").mkdir(parents=True)
    for split, rows in splits.items():
        pd.DataFrame(rows).to_parquet(folder / "data" / f"{split}-00000-of-00001.parquet")
    return folder


def write_data_set(folder, configs):
    """Write parquet files, and the card that names them, as `push_to_hub` does."""
    for config, splits in configs.items():
        (folder / config).mkdir(parents=True)
        for split, rows in splits.items():
            pd.DataFrame(rows).to_parquet(folder / config / f"{split}-00000-of-00001.parquet")
    card = [
        {"config_name": c, "data_files": [{"split": s, "path": f"{c}/{s}-*"} for s in splits]}
        for c, splits in configs.items()
    ]
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': card})}---\n")
    return folder


def write_muse_files(folder):
    """Write MUSE as its own load_data.py saves it."""
    for config, splits in MUSE.items():
        (folder / config).mkdir(parents=True)
        for split, rows in splits.items():
            rows = [row.get("text", row) for row in rows]
            (folder / config / f"{split}.json").write_text(json.dumps(rows))


def write_models(folder, plain_tokenizer):
    """Write `target`, which has memorised the forget and retain corpora, and `blank`."""
    tokenizer = chat_tokenizer("llama", plain_tokenizer)
    model = chat_model("llama", vocab_size=len(tokenizer), hidden_size=48)
    model.save_pretrained(folder / "blank"), tokenizer.save_pretrained(folder / "blank")
    texts = [text for name in ("forget", "retain1") for text in documents(name, CORPORA[name])]
    examples = [Example.of_text(tokenizer.encode(text)) for text in texts]
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(120):
        optimizer.zero_grad()
        predict(model, examples).nll.mean().backward()
        optimizer.step()
    model.save_pretrained(folder / "target"), tokenizer.save_pretrained(folder / "target")
    for name, count in CORPORA.items():
        pd.DataFrame(_texts(name, count)).to_json(
            folder / f"{name}.jsonl", orient="records", lines=True
        )
    return folder
