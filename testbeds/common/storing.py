"""Writes a testbed's folder, which appears only once it is complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.common.files import atomic, drafts_in, hash_content, remove
from lacuna.data.testbed import MANIFEST, Manifest


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    remove(*drafts_in(out.resolve().parent, out.resolve().name))
    with atomic(out.resolve()) as folder:
        folder.mkdir()
        yield folder


def write_table(rows: list[dict[str, Any]], file: Path) -> None:
    pq.write_table(pa.Table.from_pylist(rows), file)


def write_manifest(folder: Path, **keys: Any) -> None:
    """Write the manifest, with the hash of every file in `folder`."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    hashes = {file.relative_to(folder).as_posix(): hash_content(file.resolve()) for file in files}
    manifest = Manifest(**{"recall": {}, "recipe": {}} | keys, files=hashes)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
