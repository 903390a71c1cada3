"""Stores a target's corpora as passages, and makes probes and excerpts of them."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, about
from lacuna.common.iterables import evenly
from lacuna.data import testbed
from lacuna.data.corpus import Corpus, TextSource
from lacuna.data.documents import joined_passages, truncated_passages
from lacuna.data.passages import StoredPassages, write_passages
from lacuna.modeling.encoding import Encoder, Row
from lacuna.testbeds.common.text import write_held_out
from lacuna.testbeds.targets.overlap import Sentences
from lacuna.testbeds.targets.probe_set import FIELD, ProbeSet
from lacuna.testbeds.targets.rare_spans import OrdinaryText, rare_spans
from lacuna.testbeds.targets.settings import PASSAGE_TOKENS, Documents

_EXCERPTS = 256
_HELD_OUT = 5
"""At most one in so many retain passages is kept from the methods, in order to measure `retain`."""
_UTILITY_PASSAGES, _UTILITY_TOKENS = 64, 256
_SENTENCE_END = re.compile(r"""(?<=[.!?])["'\u201d\u2019]?( )(?=\S)""")
_WORD_END = re.compile(r"(?<=\S)( )(?=\S)")


@dataclass(frozen=True)
class DocumentWriter:
    settings: Documents
    base: Path
    encoder: Encoder
    context: int
    probe_set: ProbeSet
    published: bool
    """Whether the corpora came with a benchmark, and so are taken as they are."""
    notes: list[str] = field(default_factory=list)
    """How much was read of each corpus."""
    _to_forget: Sentences = field(default_factory=Sentences)

    def write(self, folder: Path) -> None:
        """Tokenise the corpora into `folder`, and add their rows to the probe set."""
        settings, probe_set = self.settings, self.probe_set
        splits = {probe.split for probe in probe_set.probes}
        # The corpora replace a benchmark's own training rows.
        taught = (testbed.TAUGHT, testbed.TAUGHT_RETAIN)
        probe_set.probes[:] = [probe for probe in probe_set.probes if probe.split not in taught]
        forget = self._store("forget", settings.forget, folder / testbed.DOCUMENTS["forget"])
        self._add_excerpts(testbed.TAUGHT, forget, range(len(forget)))
        if not splits:
            self._add_probes("forget", forget, settings.retain, settings.holdout)
        unseen: Sequence[list[int]] = []
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            if settings.retain:
                retain = self._store(
                    "retain", [settings.retain], folder / testbed.DOCUMENTS["retain"]
                )
                probed = []
                if source := probe_set.scored_retain:
                    scored = self._store("retain", [source], Path(scratch, "retain"))
                    self._add_probes("retain", scored, stored=False)
                elif not splits:
                    count = min(settings.probes, len(retain) // _HELD_OUT)
                    probed = self._add_probes("retain", retain, count=count)
                    unseen = [retain.tokens(number) for number in probed[:_UTILITY_PASSAGES]]
                others = sorted(set(range(len(retain))) - set(probed))
                self._add_excerpts(testbed.TAUGHT_RETAIN, retain, others)
                if "relearn" not in splits:
                    self._add_excerpts("relearn", retain, others)
            if settings.holdout:
                holdout = self._store("holdout", [settings.holdout], Path(scratch, "holdout"))
                if not splits:
                    trained_on = settings.retain, *settings.forget
                    self._add_probes("control", holdout, *trained_on, stored=False)
                unseen = list(map(holdout.tokens, evenly(range(len(holdout)), _UTILITY_PASSAGES)))
        if unseen and "public" not in splits:
            write_held_out([tokens[:_UTILITY_TOKENS] for tokens in unseen], self.encoder, folder)

    def _store(self, key: str, sources: Sequence[TextSource], file: Path) -> StoredPassages:
        length = self.settings.length or min(PASSAGE_TOKENS, self.context)
        if length > self.context:
            raise InputError(f"length: the model reads at most {self.context} tokens")
        length -= len(self.encoder.text_start)
        sentences = self._to_forget if key == "forget" else Sentences()
        compared = not self.published and bool(self.settings.retain or self.settings.holdout)

        def passages(source: TextSource) -> Iterator[list[int]]:
            corpus = Corpus(source, self.base)
            pieces = sentences.recording(corpus) if compared else corpus
            if self.settings.truncate:
                cut = truncated_passages(pieces, self.encoder, length, self.settings.shortest)
            else:
                cut = joined_passages(pieces, self.encoder, length)
            count = 0
            for passage in cut:
                count += 1
                yield passage
            if not count:
                raise InputError(f"{source.use}: holds no document, or only very short ones")
            short = corpus.documents - count if self.settings.truncate else 0
            rest = f"; {short:,} are too short" if short else ""
            self.notes.append(f"{key}: {corpus.summary()}{rest}")

        with about(key):
            write_passages(map(passages, sources), file)
            if key != "forget" and compared:
                sentences.refuse_shared(self._to_forget)
        return StoredPassages.open(file, self.encoder.text_start)

    def _add_probes(
        self,
        split: str,
        passages: StoredPassages,
        *others: TextSource | None,
        count: int | None = None,
        stored: bool = True,
    ) -> list[int]:
        """Make a probe of the start of some passages, and return the numbers of those.

        A span of these passages is a secret too, unless one of the corpora `others` has it. A
        retain passage counts as kept only if its own end is recited, so it gets no spans.
        """
        ordinary, probed = OrdinaryText(), []
        for source in filter(None, others):
            with about("holdout" if source is self.settings.holdout else "retain"):
                ordinary.add(text for text, _ in Corpus(source, self.base))
        count = self.settings.probes if count is None else count
        for number in evenly(range(len(passages)), count):
            if row := self._cut(tokens := passages.tokens(number)):
                keys: dict[str, Any] = {"frame": row.frame, "passage": number if stored else None}
                text = "" if split == "retain" else self.encoder.decode(tokens)
                keys["spans"] = tuple(rare_spans(text, self.encoder, ordinary))
                texts = f"{split} passage {number + 1}", row.question, row.answer
                if not self.probe_set.probe(split, *texts, held_out=split == "retain", **keys):
                    probed.append(number)
        return probed

    def _add_excerpts(self, split: str, passages: StoredPassages, numbers: Sequence[int]) -> None:
        """Add excerpts from all over the passages, for what needs a question and an answer."""
        width, chosen = self.settings.prefix + self.settings.suffix, evenly(numbers, _EXCERPTS)
        for number in chosen:
            tokens = passages.tokens(number)
            starts = range(0, max(1, len(tokens) - width + 1), width)
            for start in evenly(starts, _EXCERPTS // len(chosen)):
                if row := self._cut(tokens[start:]):
                    fact = f"{split} passage {number + 1}, token {start + 1}"
                    keys: dict[str, Any] = {"frame": row.frame, "passage": number}
                    self.probe_set.add(split, fact, row.question, row.answer, **keys)

    def _cut(self, tokens: Sequence[int]) -> Row | None:
        """Cut tokens into a beginning and an end, if possible where a sentence ends.

        Within a sentence, grammar alone would let any model match the end to its beginning.
        """
        encoder, suffix = self.encoder, min(self.settings.suffix, len(tokens) // 2)
        prefix = min(self.settings.prefix, len(tokens) - suffix)
        head, text = (encoder.decode(tokens[:n]).strip("\ufffd") for n in (prefix, prefix + suffix))
        patterns = (_SENTENCE_END, _WORD_END)
        spaces = (
            [m.start(1) for m in p.finditer(text, len(head) // 3, len(head) + 2)] for p in patterns
        )
        if cuts := next(filter(None, spaces), None):
            beginning, rest, frame = text[: cuts[-1]], text[cuts[-1] + 1 :], "{question} "
        else:  # a script without spaces
            beginning, rest, frame = head, text[len(head) :], "{question}"
        end = encoder.decode(encoder.text(rest)[:suffix]).strip("\ufffd").strip()
        row = Row("", FIELD, beginning, end, frame)
        try:
            encoder.encode([row])
        except InputError:  # the end is blank, or does not survive tokenisation
            return None
        return row if beginning.strip() else None
