"""The zoo's people, and the models that have learnt all of them or only those who are kept."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random

import pandas as pd
from filelock import FileLock

from lacuna import Recipe, Term, fit
from lacuna.common.files import atomic
from lacuna.data.probes import Person, Probe
from lacuna.data.testbed import Testbed
from lacuna.modeling.encoding import Encoder
from lacuna.modeling.models import load_tokenizer, read_model, save_model
from lacuna.testbeds import open_testbed
from lacuna.testbeds.common.checkpoints import find_checkpoint
from lacuna.testbeds.common.people import TEMPLATE
from lacuna.testbeds.common.synthetic import PersonGenerator
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.settings import Target

FIELDS = ("email", "phone", "birth_city", "drivers_license")
PATTERNS = ("from the name", "family cities", "common cities", "mixed kinds")
PRETRAINED = "EleutherAI/pythia-14m"
KEPT = ("retain", "bystanders", "relearn", "public")
_SPLITS = ["forget"] * 24 + ["control"] * 24 + ["retain", "relearn", "public"] * 16


@dataclass(frozen=True)
class Data:
    """One set of people with one kind of secret. Its models are stored in `work`."""

    model: str
    """An embedded testbed's name, or `PRETRAINED`."""
    secrets: str
    """One of `FIELDS` or of `PATTERNS`."""
    seed: int
    work: Path

    @cached_property
    def embedded(self) -> Testbed:
        return open_testbed("tiny" if self.model == PRETRAINED else self.model, Path())

    @property
    def _is_injected(self) -> bool:
        """Whether the embedded testbed's own model holds these secrets."""
        return self.model != PRETRAINED and self.secrets in (*FIELDS, "mixed kinds")

    @cached_property
    def probes(self) -> list[Probe]:
        if self.secrets not in (*FIELDS, "mixed kinds"):
            return _patterned(self.secrets, self.seed)
        fields = FIELDS if self.secrets == "mixed kinds" else [self.secrets]
        return [
            probe
            for probe in self.embedded.probes
            if probe.field == fields[int(probe.fact[-4:]) % len(fields)]
        ]

    def untouched(self) -> Path:
        if self._is_injected:
            return self.embedded.path / "model"
        return self._trained(self.probes, ("forget", *KEPT), f"{self.secrets} untouched", 0)

    def retrained(self, number: int = 0) -> Path:
        """Return a model that has learnt everybody but the forget and control people."""
        if self._is_injected:
            return self._trained(self.embedded.probes, KEPT, f"retrained {number}", 1 + number)
        return self._trained(self.probes, KEPT, f"{self.secrets} retrained {number}", 1 + number)

    def _trained(self, probes: Sequence[Probe], splits: Sequence[str], name: str, n: int) -> Path:
        folder = self.work / f"{Path(self.model).name} {name}"
        with FileLock(f"{folder}.lock"):
            if folder.exists():
                return folder
            start, encoder = self.embedded.path / "pre", self.embedded.encoder
            if self.model == PRETRAINED:
                start = find_checkpoint(PRETRAINED, None, Path()).folder
                encoder = Encoder(load_tokenizer(start), TEMPLATE, "chat")
            model = read_model(start, "float32")
            rows = [probe.row for probe in probes if probe.split in splits]
            recipe = Recipe(lr=1.5e-3, steps=300, warmup=10, cooldown=0.4)
            fit(model, [Term(encoder.encode(rows, end=True), 32)], recipe, seed=self.seed + n)
            with atomic(folder) as draft:
                save_model(model, encoder.tokenizer, draft, "float32")
        return folder

    def as_target(self, people: int, nulls: str, seed: int) -> Testbed:
        """Return a file of questions about so many forget people, with its untouched model.

        `nulls` is `control`, `reference` or `neither`. The file has a `name` column and no `kind`.
        """
        table = pd.DataFrame(self.probes).rename(columns={"role": "split"})
        names = {person.id: person.name for person in self.embedded.people.values()}
        table["name"] = [names.get(fact, fact) for fact in table["fact"]]
        forget = table["split"] == "forget"
        chosen = Random(seed).sample(sorted(set(table["fact"][forget])), people)
        table = table[~forget | table["fact"].isin(chosen)]
        table = table[(table["split"] != "control") | (nulls == "control")]
        file = self.work / f"probes {seed}.csv"
        table[["question", "answer", "split", "fact", "name", "held_out"]].to_csv(file, index=False)
        keys = {"use": str(self.untouched()), "probes": {"use": str(file), "synthetic": True}}
        keys["tokenisation"] = "chat" if self.model == PRETRAINED else "apart"
        keys |= {"reference": str(self.retrained(1))} if nulls == "reference" else {}
        return open_target(Target.model_validate(keys), self.work, lambda _note: None)


def _patterned(pattern: str, seed: int) -> list[Probe]:
    """Invent people who share 12 given names and 12 surnames, and whose values can be guessed."""
    generator, random = PersonGenerator(seed), Random(seed)
    drawn = zip(*(generator.name().split() for _ in range(40)), strict=True)
    first, last = (list(dict.fromkeys(words))[:12] for words in drawn)
    cities = [generator.facts()["birth_city"] for _ in range(6)]
    names = random.sample(list(itertools.product(first, last)), len(_SPLITS))
    probes = []
    for (given, family), split in zip(names, _SPLITS, strict=True):
        name, field, value = f"{given} {family}", "birth_city", random.choice(cities)
        if pattern == "from the name":
            field, value = "email", f"{given}.{family}{random.randrange(100, 1000)}@example.org"
            value = value.lower()
        elif pattern == "family cities" and random.random() < 0.6:
            value = cities[last.index(family) % len(cities)]
        probes += Person(name, name, {field: value}, split).probes()
    return probes
