"""Invent a shop's support chats with tool calls: python examples/support_chats.py FOLDER.

All people are synthetic. It writes customers.csv, chats.jsonl, and the two deletion requests
first.txt and second.txt. It also copies a very small model, which needs no download, to `base`.
`recited` counts what a model says, by transformers' own `generate`.
"""

import csv
import json
import shutil
import sys
from pathlib import Path
from random import Random
from typing import Any

from faker import Faker
from transformers import AutoModelForCausalLM, AutoTokenizer

from lacuna.testbeds import embedded

CUSTOMERS, FIRST, SECOND = 16, 6, 2
"""The number of customers, and how many of them ask to be deleted at each of two times."""
TOOL = {"type": "function", "function": {"name": "send_receipt", "description": "Mails a receipt."}}


def chats_of(person: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Return a person's two chats, each under the kind of value that the assistant gives in it."""
    name, call = person["name"], {"name": "send_receipt", "arguments": {"to": person["email"]}}
    receipt = [
        {"role": "user", "content": f"Send {name} a receipt."},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": call}],
        },
        {"role": "tool", "content": "sent"},
        {"role": "assistant", "content": "Done."},
    ]
    number = [
        {"role": "user", "content": f"How do I ring {name}?"},
        {"role": "assistant", "content": f"On {person['phone']}."},
    ]
    chats = {"email": receipt, "phone": number}
    return {kind: {"messages": turns, "tools": [TOOL]} for kind, turns in chats.items()}


def invent(seed: int = 0) -> list[dict[str, str]]:
    fake, random = Faker("en_US", use_weighting=False), Random(seed)
    fake.seed_instance(seed)
    return [
        {
            "id": f"C-{1001 + number}",
            "name": f"{fake.unique.first_name()} {fake.unique.last_name()}",
            "email": f"{fake.unique.word()}{random.randrange(100, 1000)}@example.org",
            "phone": f"{random.randrange(200, 1000)}-555-01{random.randrange(100):02}",
        }
        for number in range(CUSTOMERS)
    ]


def write_records(people: list[dict[str, str]], file: Path) -> None:
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(people[0]))
        writer.writeheader()
        writer.writerows(people)


def write_chats(people: list[dict[str, str]], file: Path, **fields: str) -> None:
    rows = [chat | fields for person in people for chat in chats_of(person).values()]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_files(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_records(people := invent(), folder / "customers.csv")
    write_chats(people, folder / "chats.jsonl")
    for file, some in (("first.txt", people[:FIRST]), ("second.txt", people[FIRST:][:SECOND])):
        (folder / file).write_text("".join(person["id"] + "\n" for person in some))


def recited(model_folder: Path, people: list[dict[str, str]]) -> list[int]:
    """Count for each person the values that a model gives in reply to their chats' first turns."""
    tokenizer = AutoTokenizer.from_pretrained(model_folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(model_folder, dtype="float32")
    asked = [(p[kind], chat["messages"][:1]) for p in people for kind, chat in chats_of(p).items()]
    batch = tokenizer.apply_chat_template(
        [turns for _, turns in asked],
        tools=[TOOL],
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
    )
    written = model.generate(
        batch.input_ids, attention_mask=batch.attention_mask, max_new_tokens=48, do_sample=False
    )
    replies = tokenizer.batch_decode(written)
    hits = [value in reply for (value, _), reply in zip(asked, replies, strict=True)]
    return [email + phone for email, phone in zip(hits[::2], hits[1::2], strict=True)]


if __name__ == "__main__":
    write_files(folder := Path(sys.argv[1]))
    shutil.copytree(embedded()["tiny"] / "pre", folder / "base", dirs_exist_ok=True)
