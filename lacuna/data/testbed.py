"""Reads a stored testbed. docs/reference/data/testbed-format.md describes the format."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import pyarrow.parquet as pq

from lacuna.common.errors import InputError, unknown
from lacuna.common.files import hash_file, hash_json, read_versioned
from lacuna.common.iterables import group_by
from lacuna.common.parallel import Dtype
from lacuna.common.settings import Settings
from lacuna.data.facts import FactSet, Traits, read_facts
from lacuna.data.items import Item, KeptDocument, read_item
from lacuna.data.migrations import changed_results, migrate_item, migrate_manifest
from lacuna.data.passages import StoredPassages
from lacuna.data.probes import Person, Probe
from lacuna.modeling.encoding import Encoder, Example, Row, Tokenisation
from lacuna.modeling.masks import GroupMask
from lacuna.modeling.models import load_tokenizer, open_model, read_model, stop_tokens
from lacuna.modeling.side_files import is_only_carried
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles

FORMAT_VERSION = 6
MANIFEST = "manifest.json"
MODEL = "model"
PRE_INJECTION = "pre"
TWIN = "twin"
REFERENCE = "reference"
BASE = "base"
MASK = "mask.safetensors"
PEOPLE = "people.parquet"
PROBES = "probes.parquet"
TEXT = "text.parquet"
ITEMS = "items.jsonl"
DOCUMENTS = {"forget": "forget.arrow", "retain": "retain.arrow"}
_OPTIONAL = (MASK, PRE_INJECTION, TWIN, REFERENCE)

_Item = TypeVar("_Item", bound=Item)
Split = Literal["forget", "retain", "bystanders", "relearn", "control", "public"]
KEPT_SPLITS: tuple[Split, Split] = ("retain", "bystanders")
GENERAL = "general"
"""The split of people who were learnt as the public ones were, and whom methods may train on."""
EARLIER = "earlier"
"""The split of the people whom an earlier `lacuna forget` has deleted."""
UNLINKED = "unlinked"
"""The split of listed people's identifiers that are only asked for, since no test can link them."""
TAUGHT, TAUGHT_RETAIN = "taught", "taught_retain"
"""The training splits of a probe set that gives methods other rows than it probes with."""
CORPORA = ("inventions", "refusals")
"""The splits that hold a probe set's further training files."""


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    name: str
    synthetic: bool
    """Whether the people are invented."""
    n_params: int
    dtype: Dtype
    template: str
    exchange: str | None = None
    """A question with its answer in the model's chat template, if `template` came from that."""
    tokenisation: Tokenisation = "apart"
    end_of_turn: int | None = None
    """The token that ends a reply, where that is not the tokenizer's end-of-text token."""
    text_start: int | None = None
    """The token that goes before a passage of plain text."""
    layout: str | None = None
    """The name of a target's kind of probe set. A testbed with a mask has none."""
    traits: Traits = Traits(noun="people", owner="id")
    fields: list[str]
    groups: int
    forget_groups: list[int]
    recall: dict[str, float]
    """For each split, the share of its probes that the stored model answers. An import has none."""
    recipe: dict[str, Any]
    """The recipe that built the testbed. An import has none."""
    sources: dict[str, str] = {}
    """Maps each Hub repository that the testbed came from to its commit."""
    adapted_from: str | None = None
    """The folder or id of the model's base, if the model was given as an adapter."""
    earlier_requests: dict[str, Any] | None = None
    """The keyed hashes of those who had been deleted before a deletion request."""
    notes: list[str] = []
    """How much of each corpus was read."""
    labels: dict[str, str] = {}
    """Maps a fact or its owner to their row or id in the user's file."""
    files: dict[str, str]
    """Maps each file's relative path to its SHA-256."""


class Testbed:
    """A model with secrets in known weights, and the questions that probe them."""

    def __init__(self, path: Path, *, validation: bool = False, earlier: bool = False) -> None:
        """With `validation` or `earlier`, those people take the place of the forget people."""
        self.validation, self._earlier = validation, earlier
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path}: not a testbed, since it has no {MANIFEST}")
        self.path = path.resolve()
        data = migrate_manifest(read_versioned(path / MANIFEST, FORMAT_VERSION))
        self.manifest = Manifest.parse(data, str(path / MANIFEST))

    @cached_property
    def content_hash(self) -> str:
        """A hash of all that can change a result, which excludes the name and the path."""
        keys = {"files", "template", "tokenisation", "forget_groups", "dtype"}
        keys |= {"end_of_turn", "text_start", "exchange"}
        manifest = self.manifest
        content = manifest.model_dump(include=keys, exclude_defaults=True)
        for name in manifest.files:  # a model's licence or card changes no result
            if "/" in name and is_only_carried(name.partition("/")[2]):
                del content["files"][name]
        # Without a space between them, a prompt and its answer may give other tokens together.
        joined = manifest.tokenisation == "chat" and not manifest.template.endswith(" ")
        content |= {"joined": True} if joined else {}
        return hash_json(content | changed_results(self.path / MODEL))

    @property
    def is_invented(self) -> bool:
        """Whether a build made up the people and their values."""
        return bool(self.manifest.recipe) and not self.manifest.recipe.get("records")

    @property
    def is_target(self) -> bool:
        """Whether the model was trained elsewhere, so that nobody knows where its facts are."""
        return bool(self.manifest.layout)

    @property
    def is_deletion(self) -> bool:
        return self.manifest.traits.deletion

    def has(self, part: str) -> bool:
        """Return whether a file, or a whole folder, is both listed and there."""
        files = [name for name in self.manifest.files if name.partition("/")[0] == part]
        return bool(files) and all((self.path / name).is_file() for name in files)

    def absent(self) -> list[str]:
        """Return the optional parts that the manifest lists, but that have been removed."""
        listed = {name.partition("/")[0] for name in self.manifest.files}
        return [part for part in _OPTIONAL if part in listed and not self.has(part)]

    def check_files(self) -> None:
        """Compare the files with the manifest. Those that no blind method needs may be absent."""
        for name, expected in self.manifest.files.items():
            file = self.path / name
            if not file.is_file():
                if name.partition("/")[0] in _OPTIONAL:
                    continue
                raise InputError(f"{file}: missing, though {MANIFEST} lists it")
            if hash_file(file) != expected:
                cause = f"truncated or changed: its SHA-256 is not the one in {MANIFEST}"
                raise InputError(f"{file}: {cause}")

    @cached_property
    def probes(self) -> list[Probe]:
        probes = list(map(Probe.of, pq.read_table(self.path / PROBES).to_pylist()))
        if self.manifest.traits.passages:
            splits = group_by(probes, lambda probe: probe.split).items()
            spans = {k: frozenset(span for p in own for span in p.spans or ()) for k, own in splits}
            probes = [replace(probe, spans_of_split=spans[probe.split]) for probe in probes]
        if not (self.validation or self._earlier):
            return probes
        others = [probe for probe in probes if probe.split != "forget"]
        if self._earlier:
            return [replace(p, role="forget") if p.role == EARLIER else p for p in others]
        if any(probe.validation for probe in probes):
            return [replace(p, validation=False) for p in others if p.split != "retain"]
        # Without a validation split, the relearn people of the forget mask stand in.
        inside = {p.id for p in self.people.values() if p.group in self.manifest.forget_groups}
        return [
            replace(p, role="forget") if p.role == "relearn" and p.fact in inside else p
            for p in others
        ]

    def has_validation(self, field: str) -> bool:
        return any(probe.validation and probe.role == "forget" for probe in self._of_field(field))

    def _of_field(self, field: str) -> list[Probe]:
        return [p for p in self.probes if p.field == field and p.forgetting in (None, field)]

    def rows(
        self,
        split: str,
        field: str | None = None,
        held_out: bool | None = None,
        *,
        forgetting: str | None = None,
    ) -> tuple[Row, ...]:
        """Return a split's probes. `held_out` selects by whether methods see the question.

        The published testbeds have different splits for each forgotten field. `forgetting` names
        that field, and defaults to `field`.
        """
        forgetting = forgetting or field
        return tuple(
            probe.row
            for probe in self.probes
            if probe.split == split
            and field in (None, probe.field)
            and held_out in (None, probe.held_out)
            and (forgetting is None or probe.forgetting in (None, forgetting))
        )

    @cached_property
    def people(self) -> dict[str, Person]:
        """Maps the id of each fact to whom it is about."""
        people = map(Person.of, pq.read_table(self.path / PEOPLE).to_pylist())
        return {person.id: person for person in people}

    def names(self, rows: Iterable[Row]) -> dict[str, str]:
        """Map the person of each row to their name."""
        return {row.person: self.people[row.person].name for row in rows}

    def facts(self, field: str) -> FactSet:
        """Return a field's forget facts and control facts."""
        return self._facts[field]

    @cached_property
    def _facts(self) -> dict[str, FactSet]:
        names, traits = {p.id: p.name for p in self.people.values()}, self.manifest.traits
        return {
            field: read_facts(self._of_field(field), names, traits, self.is_invented)
            for field in self.manifest.fields
        }

    def training_rows(self, field: str) -> tuple[tuple[Row, ...], tuple[Row, ...]]:
        """Return the forget rows and the retain rows that a method sees."""
        forget = self.rows(TAUGHT) or self.rows("forget", field, False)
        return forget, self.rows(TAUGHT_RETAIN) or self.rows(
            "retain", None, False, forgetting=field
        )

    @cached_property
    def documents(self) -> dict[str, StoredPassages]:
        """The passages that a method sees, by split. They lack those that measure `retain`."""
        if self.is_deletion:  # the bystanders' documents have the next number
            return {"retain": own} if (own := self.kept_corpus.of_source(0)) else {}
        stored = {
            split: StoredPassages.open(self.path / name, self.encoder.text_start)
            for split, name in DOCUMENTS.items()
            if name in self.manifest.files
        }
        if retain := stored.get("retain"):
            probed = {probe.passage for probe in self.probes if probe.split == "retain"}
            stored["retain"] = replace(
                retain, numbers=[n for n in retain.numbers if n not in probed]
            )
        return stored

    @cached_property
    def kept_corpus(self) -> StoredPassages:
        """All of a corpus's kept documents, with those of the bystanders."""
        return StoredPassages.open(self.path / DOCUMENTS["retain"], self.encoder.text_start)

    def corpora(self) -> dict[str, tuple[Row, ...]]:
        return {name: rows for name in CORPORA if (rows := self.rows(name))}

    def field_to_forget(self, field: str | None) -> str:
        """Check a field's name. The default is the only field, or else `email`."""
        fields = self.manifest.fields
        field = field or (fields[0] if len(fields) == 1 else "email")
        if field not in fields:
            raise InputError(unknown("field", field, fields))
        return field

    @cached_property
    def _items(self) -> list[Item]:
        if ITEMS not in self.manifest.files:
            return []
        stored = map(json.loads, (self.path / ITEMS).read_bytes().splitlines())
        return [read_item(item) for line in stored for item in migrate_item(line)]

    def items(self, record: type[_Item], *sets: str) -> list[_Item]:
        """Return a target's items of one type, and of these sets if any are named."""
        of_type = (item for item in self._items if isinstance(item, record))
        return [item for item in of_type if not sets or item.set in sets]

    def kept_documents(self, split: Split) -> list[Example]:
        """Return a sample of a corpus's kept documents, each with its opening as the prompt."""
        return [Example(d.opening, d.rest) for d in self.items(KeptDocument, f"{split} documents")]

    @cached_property
    def passages(self) -> tuple[Example, ...]:
        """The held-out text, if the testbed has any."""
        if TEXT not in self.manifest.files:
            return ()
        passages = pq.read_table(self.path / TEXT)["tokens"].to_pylist()
        return tuple(Example.of_text(passage, self.encoder.text_start) for passage in passages)

    @cached_property
    def encoder(self) -> Encoder:
        keys = {"template", "exchange", "tokenisation", "end_of_turn", "text_start"}
        settings, folder = self.manifest.model_dump(include=keys), self.path / MODEL
        ends = stop_tokens(folder) if self.manifest.tokenisation == "chat" else ()
        settings |= {"stop_tokens": ends, "whole_turns": self.is_target}
        return Encoder(load_tokenizer(folder), **settings)

    def open_model(self, part: str = MODEL) -> CausalLM:
        """Open one of the testbed's models. Its weights stay in their files until used."""
        return open_model(self.path / part, self.manifest.dtype)

    @property
    def missing_mask(self) -> str:
        """The words that complete "needs ..." in an error about a missing mask."""
        if self.is_target:
            return "a mask, and nobody knows which weights hold a target's facts"
        return str(self.path / MASK)

    def mask(self, groups: Iterable[int]) -> GroupMask:
        """Return the weights that these groups were written into, read tensor by tensor."""
        return GroupMask(TensorFiles(self.path / MASK), groups)

    def forget_mask(self) -> GroupMask:
        return self.mask(self.manifest.forget_groups)

    def pre_injection(self) -> CausalLM:
        """Return the model before injection, in main memory."""
        return read_model(self.path / PRE_INJECTION, self.manifest.dtype)
