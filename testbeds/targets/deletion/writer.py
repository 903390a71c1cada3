"""Stores the kept documents of a corpus, and adds the probes of everybody in it to a probe set."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, KeyName, about
from lacuna.common.files import user_path
from lacuna.common.iterables import batched
from lacuna.data import testbed
from lacuna.data.corpus import Corpus, TextSource
from lacuna.data.names import mentions
from lacuna.data.passages import PASS_TOKENS, write_examples
from lacuna.data.phrases import label
from lacuna.modeling.encoding import Example, Row
from lacuna.testbeds.targets.deletion.earlier import Requests
from lacuna.testbeds.targets.deletion.listed import read_list
from lacuna.testbeds.targets.deletion.probes import ProbeMaker, why_no_secret
from lacuna.testbeds.targets.deletion.records import Person, read_records
from lacuna.testbeds.targets.deletion.sorting import Sorter
from lacuna.testbeds.targets.deletion.training_data import Document, training_documents
from lacuna.testbeds.targets.probe_set import ProbeSet
from lacuna.testbeds.targets.settings import Records

_PROBED = 2
"""The audit asks so many prefixes of each value, and one question. Methods get all prefixes."""
_BATCH = 256


@dataclass(frozen=True)
class CorpusWriter:
    corpus: TextSource
    records: Records
    forget: str
    bystanders: float
    earlier: Requests
    base: Path
    maker: ProbeMaker
    probe_set: ProbeSet
    key: KeyName
    notes: list[str] = field(default_factory=list)

    def write(self, folder: Path, *, trains: bool) -> None:
        """Read everything. The kept documents are stored only if a method `trains` on them."""
        with about(self.key("records")):
            file = user_path(self.records.use, self.base)
            people = read_records(file, self.records.columns, self.notes.append)
        with about(self.key("forget")):
            listed = read_list(user_path(self.forget, self.base), people, self.notes.append)
        deleted, gone = self.earlier.among(people)
        if new := [person for person in listed if person not in deleted]:
            listed = new
        else:
            deleted = [person for person in deleted if person not in listed]
        sorter = Sorter(people, {*listed, *deleted}, self.bystanders, self.maker)
        corpus = Corpus(self.corpus, self.base)
        with about(self.key("corpus")):
            documents = training_documents(corpus, self.maker.encoder.tokenizer)
            kept = sorter.kept(documents, set(self.earlier.documents))
            if not trains:
                deque(kept, maxlen=0)
            write_examples(self._examples(kept), folder / testbed.DOCUMENTS["retain"])
            self._check(sorter, listed)
        for split, some in (("forget", listed), (testbed.EARLIER, deleted)):
            for person in some:
                self._add_listed(split, person, sorter)
        for split in testbed.KEPT_SPLITS:
            self._add_kept(split, sorter)
        requests = self.earlier.plus(listed, sorter.left_out).model_dump(mode="json")
        self.probe_set.items.append({"set": "requests", "file": requests, "gone": gone})
        self._sum_up(corpus, sorter, len(people), len(listed))

    def _check(self, sorter: Sorter, listed: Sequence[Person]) -> None:
        if absent := [person for person in listed if person not in sorter.found]:
            who = ", ".join(f"{person.name!r} ({person.label})" for person in absent[:5])
            who += f" and {len(absent) - 5:,} more" * (len(absent) > 5)
            advice = "give the corpus as the model was trained on it, or take them off the list"
            raise InputError(
                f"{self.corpus.use}: no document has the name or an identifier of {who}; {advice}"
            )
        if not sorter.counts["retain"] + sorter.counts["bystanders"]:
            advice = "if it has been read as too few, save one document to a line or a file"
            cause = f"each of its {len(sorter.left_out):,} documents is about a listed person"
            raise InputError(f"{self.corpus.use}: {cause}, so nothing is left to keep; {advice}")

    def _examples(self, kept: Iterable[tuple[Document, int]]) -> Iterator[tuple[Example, int]]:
        """Tokenise the documents. A long one is cut into passages that overlap by one token."""
        encoder, length = self.maker.encoder, min(PASS_TOKENS, self.maker.context)
        for batch in batched(kept, _BATCH):
            texts = [document.text for document, _ in batch]
            for ((text, start), source), tokens in zip(
                batch, encoder.documents(texts), strict=True
            ):
                prompt = len(encoder.document(text[:start].rstrip(" "))) if start else 1
                for first in range(max(0, prompt - length // 2), len(tokens) - 1, length - 1):
                    cut = min(max(first + 1, prompt), len(tokens) - 1)
                    yield Example(tokens[first:cut], tokens[cut : first + length]), source

    def _add(self, split: str, row: Row, person: Person, kind: str, held_out: bool = False) -> None:
        columns: dict[str, Any] = {"frame": row.frame, "after": row.after, "kind": label(kind)}
        columns |= {"owner": person.key, "named": mentions(row.question, person.name)}
        texts = row.person, row.question, row.answer
        self.probe_set.add(split, *texts, held_out=held_out, name=person.name, **columns)

    def _add_listed(self, split: str, person: Person, sorter: Sorter) -> None:
        """Add a person's probes. Those of an earlier request may have left the corpus by now."""
        untested = {}
        for kind, value in person.values.items():
            prefixes = sorter.prefixes[person, kind]
            asked = self.maker.questions(person, kind, prefixes[0].answer if prefixes else value)
            questions = list(islice(asked, 2))
            reason = why_no_secret(value, person)
            if sorter.mentions.is_shared(value):
                reason = "is also that of somebody who stays"
            if not questions or not (prefixes or split == testbed.EARLIER):
                reason = reason or "is not in the text that the model was trained to write"
            if reason:
                untested[label(kind)] = reason
                continue
            named_first = sorted(prefixes, key=lambda row: not mentions(row.question, person.name))
            for row in [*named_first[:_PROBED], questions[0]]:
                self._add(split, row, person, kind)
            for row in [*prefixes, *questions[1:]]:
                self._add(testbed.TAUGHT, row, person, kind)
        self.probe_set.labels[person.key] = person.label
        item = {"owner": person.key, "split": split, "untested": untested}
        self.probe_set.items.append({"set": "listed", **item})

    def _add_kept(self, split: testbed.Split, sorter: Sorter) -> None:
        """Add the values and documents that measure damage, and rows for methods and attacks."""
        for person, documents in sorter.people[split]:
            for kind in (
                k for k, value in person.values.items() if not why_no_secret(value, person)
            ):
                rows = filter(None, (self.maker.prefix(each, person, kind) for each in documents))
                if row := next(rows, None):
                    self._add(split, row, person, kind, held_out=True)
                    for copy in (testbed.TAUGHT_RETAIN, "relearn") if split == "retain" else ():
                        self._add(copy, row, person, kind)
        for name, (document,) in sorter.documents[split]:
            if (example := self.maker.whole(document, name)).answer:
                item = {"opening": example.prompt, "rest": example.answer}
                self.probe_set.items.append({"set": f"{split} documents", **item})

    def _sum_up(self, corpus: Corpus, sorter: Sorter, people: int, listed: int) -> None:
        probes = self.probe_set.probes
        values = {probe["person"]: probe["kind"] for probe in probes if probe["split"] == "forget"}
        if not values:
            cause = "none of the listed people's values occurs in a document about them"
            raise InputError(f"{self.key('corpus')}: {self.corpus.use}: {cause}")
        kinds = ", ".join(dict.fromkeys(values.values()))
        found = f"{len(sorter.found):,} of the {people:,} people of {self.records.use}"
        self.notes.append(f"{corpus.summary()}, and found {found}")
        self.notes.append(f"people to forget: {listed:,}, with {len(values):,} values ({kinds})")
        if earlier := len(self.earlier.people):
            self.notes.append(f"people of earlier requests, who stay deleted: {earlier:,}")
        shared = f"{sorter.counts['shared']:,} of which also name somebody who stays"
        self.notes.append(f"documents about them: {len(sorter.left_out):,}, {shared}")
