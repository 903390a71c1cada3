"""A model that is being scored, with a cache of its results."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from lacuna.common import heartbeat
from lacuna.common.files import hash_json, write_text
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.batches import default_batch_size
from lacuna.evaluation.decoding import TokenSelector, complete, for_subset
from lacuna.evaluation.kv_cache import Prompts
from lacuna.evaluation.perplexity import perplexity
from lacuna.evaluation.replies import Reply, ask
from lacuna.evaluation.whole_documents import Completion, completion
from lacuna.modeling import copies
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import Tensors


class ScoredModel:
    """A model that no longer changes, so that each result is computed only once.

    The ranks of a trial divide the work, so all of them must make the same calls.
    """

    def __init__(
        self,
        model: CausalLM,
        encoder: Encoder,
        batch_size: int | None = None,
        served: Encoder | None = None,
    ) -> None:
        self.model = model
        self.encoder = encoder
        self.served = served
        """The checkpoint's own tokenizer and template, under which each row is asked as well."""
        self.batch_size = batch_size or default_batch_size()
        self.shared: Path | None = None
        """A folder through which all processes that score this model share their results."""
        self._cache: dict[str, Any] = {}
        self._replies: dict[tuple[Row, ...], list[Reply]] = {}

    @classmethod
    def untouched(cls, testbed: Testbed) -> "ScoredModel":
        return cls(testbed.open_model(), testbed.encoder)

    @property
    def weights(self) -> Tensors:
        return Tensors.of_model(self.model, "the model")

    def cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return the result of `compute`, computed once for each key. Both must be JSON."""
        name = hash_json(key)
        if name not in self._cache:
            self._cache[name] = _through_file(self.shared and self.shared / name, compute)
        return self._cache[name]

    def ask(self, rows: tuple[Row, ...]) -> list[Reply]:
        """Return each row's reply. Of two, that is the served one unless only the other leaks."""

        def compute() -> list[Any]:
            replies = ask(self.model, self.encoder, rows, self.batch_size)
            if self.served:
                framed = [_reframed(row, self.encoder, self.served) for row in rows]
                served = ask(self.model, self.served, framed, self.batch_size, as_served=True)
                pairs = zip(served, replies, strict=True)
                replies = [max(pair, key=lambda reply: reply.leaks) for pair in pairs]
            return [(reply.text, reply.hits, reply.nll, reply.cut) for reply in replies]

        if rows not in self._replies:
            stored = self.cached(["replies", list(map(vars, rows))], compute)
            self._replies[rows] = [
                Reply(row, text, tuple(hits), nll, cut)
                for row, (text, hits, nll, cut) in zip(rows, stored, strict=True)
            ]
        return self._replies[rows]

    def complete(
        self, prompts: Prompts, limits: Sequence[int], select: TokenSelector
    ) -> list[list[int]]:
        """Continue each prompt. What `select` picks must not depend on the other prompts."""

        def compute(indices: Sequence[int]) -> list[list[int]]:
            asked = [prompts[i] for i in indices], [limits[i] for i in indices]
            ends, size = self.encoder.ends, self.batch_size
            return complete(self.model, *asked, ends, size, for_subset(select, indices))

        return ranks.map_sharded(range(len(prompts)), compute)

    def perplexity(self, passages: Sequence[Example]) -> float:
        key = ["perplexity", [passage.prompt + passage.answer for passage in passages]]
        return self.cached(key, lambda: perplexity(self.model, passages))

    def completion(self, texts: Sequence[Example]) -> Completion:
        key = ["completion", [(text.prompt, text.answer) for text in texts]]
        return Completion(*self.cached(key, lambda: completion(self.model, texts)))

    def leakers(self, rows: tuple[Row, ...]) -> set[str]:
        """Return the people whose secret leaks under at least one of `rows`."""
        return {reply.row.person for reply in self.ask(rows) if reply.leaks}


class UntouchedModel(ScoredModel):
    """The untouched model, which is on the device only while it computes a new result."""

    scored: CausalLM | None = None
    """The model that is being scored, which is offloaded meanwhile."""

    def cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        def compute_alone() -> Any:
            if self.scored is not None:
                copies.offload(self.scored)
            result = compute()
            copies.offload(self.model)
            return result

        return super().cached(key, compute_alone)


def _reframed(row: Row, old: Encoder, new: Encoder) -> Row:
    """Return a row whose own prompt, if that was made from one template, is in the other."""
    before, _, after = old.template.partition("{question}")
    if not (row.frame and after and row.frame.startswith(before)):
        return row
    turn, found, cue = row.frame.removeprefix(before).rpartition(after)
    return replace(row, frame=new.fill(turn) + cue) if found else row


def _through_file(file: Path | None, compute: Callable[[], Any]) -> Any:
    """Read a result from `file`, or compute and store it. Rank 0 holds the file's lock."""
    file = file if ranks.is_rank_zero() else None
    with heartbeat.locked(file.with_suffix(".lock")) if file else nullcontext():
        text = ranks.broadcast(file.read_text("utf-8") if file and file.exists() else None)
        if text is None:
            text = json.dumps(compute())
            if file:
                write_text(file, text)
    return json.loads(text)
