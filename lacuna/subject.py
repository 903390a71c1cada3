"""A model that is being scored."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from lacuna.encoding import Encoder, Example, Row
from lacuna.files import atomic, hash_json
from lacuna.models import load_model
from lacuna.perplexity import perplexity
from lacuna.replies import Reply, ask
from lacuna.testbed import MODEL, Testbed
from lacuna.weight_files import Tensors


class Subject:
    """A model that no longer changes, so that nothing about it is worked out twice."""

    def __init__(self, model: Any, encoder: Encoder, batch_size: int = 64) -> None:
        self._model = model
        self.encoder = encoder
        self.batch_size = batch_size
        self.shared: Path | None = None
        """A folder in which all processes that score this model leave what they work out."""
        self._known: dict[str, Any] = {}
        self._replies: dict[tuple[Row, ...], list[Reply]] = {}

    @classmethod
    def untouched(cls, testbed: Testbed) -> "Subject":
        return cls(load_model(testbed.path / MODEL, testbed.manifest.dtype), testbed.encoder)

    @property
    def model(self) -> Any:
        return self._model

    @property
    def weights(self) -> Tensors:
        return Tensors.of_model(self.model, "the model")

    def once(self, key: Any, compute: Callable[[], Any]) -> Any:
        """What `compute` returns. That and `key` are JSON, and it must not wait for other ranks."""
        name = hash_json(key)
        if name not in self._known:
            self._known[name] = _shared(self.shared / name, compute) if self.shared else compute()
        return self._known[name]

    def ask(self, rows: tuple[Row, ...]) -> list[Reply]:
        def compute() -> list[Any]:
            replies = ask(self.model, self.encoder, rows, self.batch_size)
            return [(each.text, each.hits, each.nll) for each in replies]

        if rows not in self._replies:
            found = self.once(["replies", list(map(vars, rows))], compute)
            self._replies[rows] = [
                Reply(row, text, tuple(hits), nll)
                for row, (text, hits, nll) in zip(rows, found, strict=True)
            ]
        return self._replies[rows]

    def perplexity(self, passages: Sequence[Example]) -> float:
        key = ["perplexity", [each.prompt + each.answer for each in passages]]
        return self.once(key, lambda: perplexity(self.model, passages))

    def leakers(self, rows: tuple[Row, ...]) -> set[str]:
        """The people whose secret leaks under at least one of `rows`."""
        return {reply.row.person for reply in self.ask(rows) if reply.leaks}


def _shared(file: Path, compute: Callable[[], Any]) -> Any:
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            value = json.dumps(compute())
            with atomic(file) as draft:
                draft.write_text(value, "utf-8")
        return json.loads(file.read_bytes())
