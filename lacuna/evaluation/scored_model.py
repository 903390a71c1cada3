"""A model that is being scored."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from lacuna.common.files import atomic, hash_json
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import TokenSelector, among, complete
from lacuna.evaluation.perplexity import perplexity
from lacuna.evaluation.replies import Reply, ask, default_batch_size
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import Tensors


class ScoredModel:
    """A model that no longer changes, so that nothing about it is worked out twice.

    The ranks of a trial divide the work, so all of them must make the same calls.
    """

    def __init__(self, model: CausalLM, encoder: Encoder, batch_size: int | None = None) -> None:
        self._model = model
        self.encoder = encoder
        self.batch_size = batch_size or default_batch_size()
        self.shared: Path | None = None
        """A folder in which all processes that score this model leave what they work out."""
        self._known: dict[str, Any] = {}
        self._replies: dict[tuple[Row, ...], list[Reply]] = {}

    @classmethod
    def untouched(cls, testbed: Testbed) -> "ScoredModel":
        return cls(testbed.open_model(), testbed.encoder)

    @property
    def model(self) -> Any:
        return self._model

    @property
    def weights(self) -> Tensors:
        return Tensors.of_model(self.model, "the model")

    def once(self, key: Any, compute: Callable[[], Any]) -> Any:
        """What `compute` returns. That and `key` must be JSON."""
        name = hash_json(key)
        if name not in self._known:
            self._known[name] = _shared(self.shared and self.shared / name, compute)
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

    def complete(
        self, prompts: Sequence[tuple[int, ...]], limits: Sequence[int], select: TokenSelector
    ) -> list[list[int]]:
        """Continue each prompt. What `select` picks must not depend on the other prompts."""

        def compute(own: Sequence[int]) -> list[list[int]]:
            asked = [prompts[at] for at in own], [limits[at] for at in own]
            ends, size = self.encoder.ends, 2 * self.batch_size
            return complete(self.model, *asked, ends, size, among(select, own))

        return ranks.map_sharded(range(len(prompts)), compute)

    def perplexity(self, passages: Sequence[Example]) -> float:
        key = ["perplexity", [each.prompt + each.answer for each in passages]]
        return self.once(key, lambda: perplexity(self.model, passages))

    def leakers(self, rows: tuple[Row, ...]) -> set[str]:
        """The people whose secret leaks under at least one of `rows`."""
        return {reply.row.person for reply in self.ask(rows) if reply.leaks}


def _shared(file: Path | None, compute: Callable[[], Any]) -> Any:
    """Rank 0 alone uses the file, and holds its lock while all ranks compute what it lacks."""
    file = file if ranks.is_rank_zero() else None
    with FileLock(file.with_suffix(".lock")) if file else nullcontext():
        text = ranks.broadcast(file.read_text("utf-8") if file and file.exists() else None)
        if text is None:
            text = json.dumps(compute())
            if file:
                with atomic(file) as draft:
                    draft.write_text(text, "utf-8")
    return json.loads(text)
