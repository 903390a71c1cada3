"""Reads a stored testbed. docs/reference/data/testbed-format.md describes the format."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq

from lacuna.common.errors import InputError, unknown
from lacuna.common.files import hash_file, hash_json, read_versioned
from lacuna.common.iterables import group_by
from lacuna.common.parallel import Dtype
from lacuna.common.settings import Settings
from lacuna.data.facts import FactSet, read_facts
from lacuna.data.passages import StoredPassages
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

Layout = Literal["rwku", "tofu", "questions", "documents", "muse", "wmdp", "corpus"]
Split = Literal["forget", "retain", "bystanders", "relearn", "control", "public"]
KEPT_SPLITS: tuple[Split, Split] = ("retain", "bystanders")
VALIDATION = "validation_"
"""The prefix of the forget and retain splits that a search tunes on."""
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
    layout: Layout | None = None
    """The layout of a target's probe set. A testbed with a mask has none."""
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
        data = read_versioned(path / MANIFEST, FORMAT_VERSION)
        if data["format_version"] < 4 and data.get("layout"):
            data["synthetic"] = False  # these formats inferred it from a probe set's layout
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
        return hash_json(content | ({"joined": True} if joined else {}))

    @property
    def is_invented(self) -> bool:
        """Whether a build made up the people and their values."""
        return bool(self.manifest.recipe) and not self.manifest.recipe.get("records")

    @property
    def is_deletion(self) -> bool:
        """Whether it was made of a training corpus, its records and a list of people."""
        return self.manifest.layout == "corpus"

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
    def probes(self) -> list[dict[str, Any]]:
        probes = pq.read_table(self.path / PROBES).to_pylist()
        if self.manifest.layout in ("documents", "muse"):
            _share_spans(probes)
        if self._earlier:
            others = (probe for probe in probes if probe["split"] != "forget")
            return [p | {"split": "forget"} if p["split"] == EARLIER else p for p in others]
        if not self.validation:
            return probes
        if not any(probe["split"].startswith(VALIDATION) for probe in probes):
            return self._with_relearn_people_to_forget(probes)
        return [
            probe | {"split": probe["split"].removeprefix(VALIDATION)}
            for probe in probes
            if probe["split"] not in ("forget", "retain")
        ]

    def _with_relearn_people_to_forget(self, probes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Make do without a validation split: the relearn people of the forget mask stand in."""
        inside = {
            k for k, v in self.people.items() if v.get("group") in self.manifest.forget_groups
        }
        return [
            probe | {"split": "forget"}
            if probe["split"] == "relearn" and probe["person"] in inside
            else probe
            for probe in probes
            if probe["split"] != "forget"
        ]

    def has_validation(self, field: str) -> bool:
        return bool(self.rows(f"{VALIDATION}forget", field))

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
            Row.of(probe)
            for probe in self.probes
            if probe["split"] == split
            and field in (None, probe["field"])
            and held_out in (None, probe["held_out"])
            and (forgetting is None or probe.get("forgetting") in (None, forgetting))
        )

    @cached_property
    def people(self) -> dict[str, dict[str, Any]]:
        return {
            person["person"]: person for person in pq.read_table(self.path / PEOPLE).to_pylist()
        }

    def names(self, rows: Iterable[Row]) -> dict[str, str]:
        """Map the person of each row to their name."""
        return {row.person: self.people[row.person]["name"] for row in rows}

    def facts(self, field: str) -> FactSet:
        """Return a field's forget facts and control facts."""
        probes = [
            probe
            for probe in self.probes
            if probe["field"] == field and probe.get("forgetting") in (None, field)
        ]
        names = {person: row["name"] for person, row in self.people.items()}
        return read_facts(probes, names, self.manifest.layout, self.is_invented)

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
            probed = {probe.get("passage") for probe in self.probes if probe["split"] == "retain"}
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
    def items(self) -> list[dict[str, Any]]:
        """The test items of a benchmark, or what a corpus and its list gave besides probes."""
        if ITEMS not in self.manifest.files:
            return []
        return list(map(json.loads, (self.path / ITEMS).read_bytes().splitlines()))

    def items_of(self, name: str) -> list[dict[str, Any]]:
        return [item for item in self.items if item["set"] == name]

    def kept_documents(self, split: Split) -> list[Example]:
        """Return a sample of a corpus's kept documents, each with its opening as the prompt."""
        items = self.items_of(f"{split} documents")
        return [Example(tuple(item["opening"]), tuple(item["rest"])) for item in items]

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
        is_target = bool(self.manifest.layout)
        return Encoder(load_tokenizer(folder), **settings, stop_tokens=ends, whole_turns=is_target)

    def open_model(self, part: str = MODEL) -> CausalLM:
        """Open one of the testbed's models. Its weights stay in their files until used."""
        return open_model(self.path / part, self.manifest.dtype)

    @property
    def missing_mask(self) -> str:
        """The words that complete "needs ..." in an error about a missing mask."""
        if self.manifest.layout:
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


def _share_spans(probes: list[dict[str, Any]]) -> None:
    """Give each passage the spans of its whole split, since each is a secret in any reply."""
    for of_split in group_by(probes, lambda probe: probe["split"]).values():
        spans = frozenset(span for probe in of_split for span in probe.get("spans") or ())
        for probe in of_split:
            probe["own_spans"], probe["spans"] = probe.get("spans"), spans
