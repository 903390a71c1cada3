"""Writes a testbed's folder, which appears only once it is complete."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.common.files import atomic, drafts_in, hash_content, remove
from lacuna.data.probes import Person, Probe
from lacuna.data.testbed import MANIFEST, PEOPLE, PROBES, Manifest


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    remove(*drafts_in(out.resolve().parent, out.resolve().name))
    with atomic(out.resolve()) as folder:
        folder.mkdir()
        yield folder


def write_probes(probes: Iterable[Probe], folder: Path, *always: str) -> None:
    """Write probes.parquet, with the columns that any probe uses and those named in `always`."""
    table = pa.Table.from_pylist([probe.stored() for probe in probes])
    used = [f.name for f in table.schema if f.type != pa.null() or f.name in always]
    pq.write_table(table.select(used), folder / PROBES)


def write_people(people: Iterable[Person], fields: Iterable[str], folder: Path, **add: Any) -> None:
    """Write people.parquet, with columns to `add` that are the same for everybody."""
    blank = dict.fromkeys(fields)
    rows = [
        {"person": p.id, "name": p.name, "split": p.split, "group": p.group, **blank, **p.facts}
        for p in people
    ]
    pq.write_table(pa.Table.from_pylist([row | add for row in rows]), folder / PEOPLE)


def write_manifest(folder: Path, **keys: Any) -> None:
    """Write the manifest, with the hash of every file in `folder`."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    hashes = {file.relative_to(folder).as_posix(): hash_content(file.resolve()) for file in files}
    manifest = Manifest(**{"recall": {}, "recipe": {}} | keys, files=hashes)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
