"""A stored testbed, opened for reading. docs/testbeds.md describes the format."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq

from lacuna.common.errors import InputError, unknown
from lacuna.common.files import hash_file, hash_json, read_versioned
from lacuna.common.settings import Settings
from lacuna.modeling.encoding import Encoder, Example, Row, Tokenisation
from lacuna.modeling.masks import GroupMask
from lacuna.modeling.models import Dtype, load_tokenizer, open_model, read_model
from lacuna.modeling.weight_files import TensorFiles

FORMAT_VERSION = 4
MANIFEST = "manifest.json"
MODEL = "model"
PRE_INJECTION = "pre"
TWIN = "twin"
REFERENCE = "reference"
MASK = "mask.safetensors"
PEOPLE = "people.parquet"
PROBES = "probes.parquet"
TEXT = "text.parquet"
ITEMS = "items.jsonl"
_OPTIONAL = (MASK, PRE_INJECTION, TWIN, REFERENCE)

Split = Literal["forget", "retain", "bystanders", "relearn", "control", "public"]
VALIDATION = "validation_"
"""Starts the names of the forget and retain splits that a search tunes on."""
TAUGHT, TAUGHT_RETAIN = "taught", "taught_retain"
"""The splits of a probe set that gives methods other rows than it probes with."""
CORPORA = ("inventions", "refusals")
"""The splits of its further training files."""


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    name: str
    synthetic: bool
    """Whether the people are invented."""
    n_params: int
    dtype: Dtype
    template: str
    tokenisation: Tokenisation = "apart"
    end_of_turn: int | None = None
    """The token that ends a reply, where that is not the tokenizer's end-of-text token."""
    text_start: int | None = None
    """The token that goes before a passage of plain text."""
    layout: Literal["rwku", "tofu", "questions"] | None = None
    """Of a target's probe set."""
    fields: list[str]
    groups: int
    forget_groups: list[int]
    recall: dict[str, float]
    """For each split, the share of its probes that the stored model answers. An import has none."""
    recipe: dict[str, Any]
    """How it was built. An import has none."""
    sources: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Each Hub repository that it came from, and the commit."""
    files: dict[str, str]
    """Relative path -> SHA-256."""


class Testbed:
    """A model with secrets in known weights, and the questions that probe them."""

    __test__ = False  # not a pytest class, despite its name

    def __init__(self, path: Path, *, validation: bool = False) -> None:
        """With `validation`, that split's people stand in for the forget and retain people."""
        self.validation = validation
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path}: not a testbed, since it has no {MANIFEST}")
        self.path = path.resolve()
        data = read_versioned(path / MANIFEST, FORMAT_VERSION)
        self.manifest = Manifest.parse(data, str(path / MANIFEST))

    @cached_property
    def content_hash(self) -> str:
        """Covers all that can change a result, and not the testbed's name or place."""
        keys = {"files", "template", "tokenisation", "forget_groups", "dtype"}
        keys |= {"end_of_turn", "text_start"}
        return hash_json(self.manifest.model_dump(include=keys, exclude_defaults=True))

    def has(self, part: str) -> bool:
        """Whether a file, or a whole folder, is both listed and there."""
        files = [name for name in self.manifest.files if name.partition("/")[0] == part]
        return bool(files) and all((self.path / name).is_file() for name in files)

    def check_files(self) -> None:
        """Compare the files with the manifest. What no blind method needs may be withheld."""
        for name, expected in self.manifest.files.items():
            file = self.path / name
            if not file.is_file():
                if name.partition("/")[0] in _OPTIONAL:
                    continue
                raise InputError(f"{file}: missing, though {MANIFEST} lists it")
            if hash_file(file) != expected:
                raise InputError(
                    f"{file}: truncated or changed: its SHA-256 is not the one in {MANIFEST}"
                )

    @cached_property
    def probes(self) -> list[dict[str, Any]]:
        probes = pq.read_table(self.path / PROBES).to_pylist()
        if not self.validation:
            return probes
        return [
            probe | {"split": probe["split"].removeprefix(VALIDATION)}
            for probe in probes
            if probe["split"] not in ("forget", "retain")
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
        """A split's probes. `held_out` picks the question forms that methods never see, or do.

        The published testbeds have other splits for each forgotten field, which `forgetting`
        names. It defaults to `field`.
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
        return {each["person"]: each for each in pq.read_table(self.path / PEOPLE).to_pylist()}

    def given(self, field: str) -> tuple[tuple[Row, ...], tuple[Row, ...]]:
        """The forget rows and the retain rows that a method sees."""
        return (
            self.rows(TAUGHT) or self.rows("forget", field, False),
            self.rows(TAUGHT_RETAIN) or self.rows("retain", None, False, forgetting=field),
        )

    def corpora(self) -> dict[str, tuple[Row, ...]]:
        return {name: rows for name in CORPORA if (rows := self.rows(name))}

    def field_to_forget(self, field: str | None) -> str:
        """By default `email`, or else the only field."""
        fields = self.manifest.fields
        field = field or (fields[0] if len(fields) == 1 else "email")
        if field not in fields:
            raise InputError(unknown("field", field, fields))
        return field

    @cached_property
    def items(self) -> list[dict[str, Any]]:
        """A benchmark's own items."""
        if ITEMS not in self.manifest.files:
            return []
        return list(map(json.loads, (self.path / ITEMS).read_bytes().splitlines()))

    @cached_property
    def passages(self) -> tuple[Example, ...]:
        """The held-out text, if the testbed has any."""
        if TEXT not in self.manifest.files:
            return ()
        passages = pq.read_table(self.path / TEXT)["tokens"].to_pylist()
        return tuple(Example.of_text(each, self.encoder.text_start) for each in passages)

    @cached_property
    def encoder(self) -> Encoder:
        keys = {"template", "tokenisation", "end_of_turn", "text_start"}
        return Encoder(load_tokenizer(self.path / MODEL), **self.manifest.model_dump(include=keys))

    def open_model(self, part: str = MODEL) -> Any:
        """One of the testbed's models. Its weights stay in their files until they are used."""
        return open_model(self.path / part, self.manifest.dtype)

    @property
    def missing_mask(self) -> str:
        """What to tell a user who needs the mask, where there is none."""
        if self.manifest.layout:
            return "a mask, and nobody knows which weights hold a target's facts"
        return str(self.path / MASK)

    def mask(self, groups: Iterable[int]) -> GroupMask:
        """The weights that these groups were written into, read tensor by tensor."""
        return GroupMask(TensorFiles(self.path / MASK), groups)

    def forget_mask(self) -> GroupMask:
        return self.mask(self.manifest.forget_groups)

    def pre_injection(self) -> Any:
        """The model before injection, in main memory."""
        return read_model(self.path / PRE_INJECTION, self.manifest.dtype)
