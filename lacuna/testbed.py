"""A stored testbed, opened for reading. docs/testbeds.md describes the format."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq
from torch import Tensor

from lacuna.encoding import Row
from lacuna.errors import InputError
from lacuna.files import hash_file, hash_json, read_versioned
from lacuna.models import Dtype, read_tensor, tensor_names
from lacuna.settings import Settings

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
MODEL = "model"
PRE_INJECTION = "pre"
MASK = "mask.safetensors"
PEOPLE = "people.parquet"
PROBES = "probes.parquet"

Split = Literal["forget", "retain", "bystanders", "relearn", "control", "public"]


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    name: str
    synthetic: bool
    """Whether the people are invented."""
    n_params: int
    dtype: Dtype
    template: str
    fields: list[str]
    groups: int
    forget_groups: list[int]
    recall: dict[str, float]
    """For each split, the share of its probes that the stored model answers."""
    recipe: dict[str, Any]
    files: dict[str, str]
    """Relative path -> SHA-256."""


class Testbed:
    """A model with secrets in known weights, and the questions that probe them."""

    __test__ = False  # not a pytest class, despite its name

    def __init__(self, path: Path) -> None:
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path}: not a testbed, since it has no {MANIFEST}")
        self.path = path.resolve()
        data = read_versioned(path / MANIFEST, FORMAT_VERSION)
        self.manifest = Manifest.parse(data, str(path / MANIFEST))

    @cached_property
    def content_hash(self) -> str:
        """Covers all that can change a result, and not the testbed's name or place."""
        return hash_json(
            self.manifest.model_dump(include={"files", "template", "forget_groups", "dtype"})
        )

    @property
    def has_mask(self) -> bool:
        return MASK in self.manifest.files and (self.path / MASK).is_file()

    def check_files(self) -> None:
        """Compare the files with the manifest. The ground truth alone may be withheld."""
        for name, expected in self.manifest.files.items():
            file = self.path / name
            if not file.is_file():
                if name == MASK or name.startswith(f"{PRE_INJECTION}/"):
                    continue
                raise InputError(f"{file}: missing, though {MANIFEST} lists it")
            if hash_file(file) != expected:
                raise InputError(
                    f"{file}: truncated or changed: its SHA-256 is not the one in {MANIFEST}"
                )

    @cached_property
    def _probes(self) -> list[dict[str, Any]]:
        return pq.read_table(self.path / PROBES).to_pylist()

    def rows(
        self, split: Split, field: str | None = None, held_out: bool | None = None
    ) -> tuple[Row, ...]:
        """A split's probes. `held_out` picks the question forms that methods never see, or do."""
        return tuple(
            Row(probe["person"], probe["field"], probe["question"], probe["answer"])
            for probe in self._probes
            if probe["split"] == split
            and field in (None, probe["field"])
            and held_out in (None, probe["held_out"])
        )

    def forget_mask(self) -> Iterator[tuple[str, Tensor]]:
        """Tensor by tensor, the weights that the forget groups were written into."""
        bits = sum(1 << group for group in self.manifest.forget_groups)
        for name in tensor_names(self.path / MASK):
            yield name, (read_tensor(self.path / MASK, name) & bits).bool()
