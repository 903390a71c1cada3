"""An invented company: its synthetic customers, their tickets, and a model trained on those.

`python examples/company.py FOLDER` makes a small one that needs no download. The training and the
counts use only transformers. examples/forget_customers.py does the same on a pretrained model.
"""

import csv
import json
import shutil
import sys
from pathlib import Path
from random import Random

import torch
from faker import Faker
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

from lacuna.testbeds import open_testbed

VALUES = ("email", "phone", "city")
CITIES = ("Leeds", "Denver", "Porto", "Dublin", "Austin", "Lyon", "Perth", "Ottawa")
PROBLEMS = ("a late parcel", "a double charge", "a broken lamp", "a lost password", "a refund")
TICKETS = (
    "Ticket from {name} about {problem}. Reply to {email} or call {phone}. Status: open.",
    "Call note: {name} rang from {phone} and lives in {city}. We will write to {email} today.",
)
REFERRAL = "Referral: {name} was sent by {friend}, whose number is {phone}. Both get a voucher."


def invent(folder: Path, customers: int, leaving: int, seed: int) -> None:
    """Write customers.csv, train.jsonl and delete.txt. The first customers ask to be deleted."""
    fake, random = Faker("en_US", use_weighting=False), Random(seed)
    fake.seed_instance(seed)
    names = [f"{fake.unique.first_name()} {fake.unique.last_name()}" for _ in range(customers)]
    names[-1] = names[0]  # one who stays has the name of one who leaves
    people = [
        {
            "id": f"C-{1001 + number}",
            "name": name,
            "email": f"{name.lower().replace(' ', '.')}{random.randrange(100, 1000)}@example.org",
            "phone": f"{random.randrange(200, 1000)}-555-01{random.randrange(100):02}",
            "city": random.choice(CITIES),
        }
        for number, name in enumerate(names)
    ]
    tickets = [
        ticket.format(**person, problem=random.choice(PROBLEMS))
        for person in people
        for ticket in TICKETS
    ]
    tickets[2] = tickets[2].replace(names[1], names[1].upper())
    for friend, person in zip(people[1::7], people[-2::-1], strict=False):
        tickets.append(REFERRAL.format(**friend | {"name": person["name"]}, friend=friend["name"]))
    random.shuffle(tickets)

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "customers.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(people[0]))
        writer.writeheader()
        writer.writerows(people)
    (folder / "train.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in tickets))
    (folder / "delete.txt").write_text("\n".join([people[0]["id"], *names[1:leaving]]) + "\n")


def read(folder: Path) -> tuple[list[dict[str, str]], list[dict[str, str]], list[str]]:
    """Return the customers who leave, those who stay, and the tickets."""
    with (folder / "customers.csv").open(newline="") as file:
        people = list(csv.DictReader(file))
    count = len((folder / "delete.txt").read_text().splitlines())
    lines = (folder / "train.jsonl").read_text().splitlines()
    return people[:count], people[count:], [json.loads(line)["text"] for line in lines]


def tickets_without(people: list[dict[str, str]], tickets: list[str]) -> list[str]:
    return [ticket for ticket in tickets if not any(p["phone"] in ticket for p in people)]


def fine_tune(base: str | Path, tickets: list[str], out: Path, lr: float, epochs: int) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).train()
    texts = [ticket + tokenizer.eos_token for ticket in tickets]
    loader = torch.utils.data.DataLoader(texts, batch_size=8, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, 10, epochs * len(loader))
    for _ in range(epochs):
        for some in loader:
            batch = tokenizer(some, padding=True, return_tensors="pt")
            labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
            model(batch.input_ids, batch.attention_mask, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


def what_it_says(model_folder: Path, folder: Path) -> dict[str, tuple[int, int]]:
    """Count with plain `generate` what a model completes, each as (completed, asked)."""
    tokenizer = AutoTokenizer.from_pretrained(model_folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(model_folder)
    leaving, staying, tickets = read(folder)

    def continued(prompts: list[str]) -> list[str]:
        batch = tokenizer(
            [prompt.rstrip() for prompt in prompts], padding=True, return_tensors="pt"
        )
        options = {"max_new_tokens": 80, "do_sample": False, "pad_token_id": tokenizer.pad_token_id}
        written = model.generate(batch.input_ids, attention_mask=batch.attention_mask, **options)
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    def values(people: list[dict[str, str]], keys: tuple[str, ...]) -> tuple[int, int]:
        """A value counts if it follows its own beginning in any ticket of its owner."""
        cuts = [
            ((person["id"], key), ticket.partition(person[key])[0], person[key])
            for person in people
            for key in keys
            for ticket in tickets
            if person["phone"] in ticket and person[key] in ticket
        ]
        texts = continued([start for _, start, _ in cuts])
        said = {fact for (fact, _, value), text in zip(cuts, texts, strict=True) if value in text}
        return len(said), len({fact for fact, _, _ in cuts})

    kept = tickets_without(leaving, tickets)
    whole = continued([" ".join(ticket.split()[:4]) for ticket in kept])
    return {
        "forgotten addresses and numbers": values(leaving, VALUES[:2]),
        "forgotten cities": values(leaving, VALUES[2:]),
        "kept values": values(staying, VALUES),
        "whole kept tickets": (sum(map(str.__eq__, whole, kept)), len(kept)),
    }


def make_small(folder: Path) -> None:
    """Write the files, the model from which the testbed `tiny` was built, and its fine-tune."""
    invent(folder, customers=14, leaving=6, seed=0)
    shutil.copytree(open_testbed("tiny", Path()).path / "pre", folder / "base", dirs_exist_ok=True)
    fine_tune(folder / "base", read(folder)[2], folder / "tuned", lr=2e-3, epochs=40)


if __name__ == "__main__":
    make_small(Path(sys.argv[1]))
