"""Stores the kept documents of a corpus, and adds the probes of everybody in it to a probe set."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, KeyName, about
from lacuna.common.files import user_path
from lacuna.data import testbed
from lacuna.data.corpus_files import TABLES, read_file
from lacuna.data.items import FilterRecord, KeptDocument, ListedPerson, Prompt
from lacuna.data.names import mentions
from lacuna.data.passages import PASS_TOKENS, write_examples
from lacuna.data.phrases import label
from lacuna.data.text_files import format_of
from lacuna.evaluation.identifiers import is_identifier
from lacuna.filtering.corpus_filter import CorpusFilter
from lacuna.filtering.corpus_rows import CorpusRow
from lacuna.filtering.earlier import Requests
from lacuna.filtering.records import Person, column_of
from lacuna.modeling.encoding import Row
from lacuna.testbeds.targets.deletion.excerpts import excerpt_item
from lacuna.testbeds.targets.deletion.probes import ProbeMaker, why_no_secret
from lacuna.testbeds.targets.deletion.sorting import STRETCH, Sorter
from lacuna.testbeds.targets.deletion.training_data import Document, Renderer, training_examples
from lacuna.testbeds.targets.probe_set import ProbeSet
from lacuna.testbeds.targets.settings import Target

_PROBED = 2
"""The audit asks so many prefixes of each value, and one question. Methods get all prefixes."""
_NOT_FOUND = "was not found in what the model was trained to write of their documents"


@dataclass(frozen=True)
class CorpusWriter:
    target: Target
    earlier: Requests
    base: Path
    maker: ProbeMaker
    probe_set: ProbeSet
    key: KeyName
    notes: list[str] = field(default_factory=list)

    def write(self, folder: Path, *, trains: bool) -> None:
        """Read everything. The kept documents are stored only if a method `trains` on them."""
        target, encoder = self.target, self.maker.encoder
        assert target.corpus
        self._add_prompts()
        chosen = CorpusFilter(target, self.base, self.earlier, self.key, self.notes.append)
        renderer = Renderer(encoder, target.corpus.column, target.assistant_only, Counter())
        sorter = Sorter(chosen, target.bystanders, self.maker, renderer)
        kept = sorter.kept()
        if not trains:
            deque(kept, maxlen=0)
        length = min(PASS_TOKENS, self.maker.context)
        examples = training_examples(self._documents(kept, chosen, renderer), encoder, length)
        write_examples(examples, folder / testbed.DOCUMENTS["retain"])
        for split, people in (("forget", chosen.listed), (testbed.EARLIER, chosen.deleted)):
            for person in people:
                self._add_listed(split, person, chosen, sorter)
        for split in testbed.KEPT_SPLITS:
            self._add_kept(split, sorter, renderer)
        self._add_left_out(sorter, renderer)
        self.probe_set.items.append(FilterRecord(outcome=chosen.outcome().model_dump()))
        self._sum_up(chosen, renderer, trains)

    def _documents(
        self, kept: Iterable[tuple[CorpusRow, int]], chosen: CorpusFilter, renderer: Renderer
    ) -> Iterator[tuple[Document, int]]:
        for row, source in kept:
            try:
                yield renderer.for_training(row.fields), source
            except InputError as error:
                raise InputError(
                    f"{self.key('corpus')}: {chosen.rows.where(row.place)}: {error}. It cannot be "
                    "trained on here as it was; `lacuna forget --train` runs your own training"
                ) from None

    def _add_prompts(self) -> None:
        """Add the prompts whose replies must stay: a file's lines, or a table's column `prompt`."""
        if not self.target.keep_replies:
            return
        file, encoder = user_path(self.target.keep_replies, self.base), self.maker.encoder
        # A model without a template continues a prompt as it stands.
        frame = None if self.target.template or encoder.tokenizer.chat_template else "{question}"
        with about(self.key("keep_replies")):
            texts = [text for text, _ in read_file(file, "prompt")]
            lines = texts if format_of(file) in TABLES else "".join(texts).splitlines()
            if not (prompts := [line.strip() for line in lines if line.strip()]):
                raise InputError(f"{file}: has no prompts")
            for number, prompt in enumerate(prompts, 1):
                tokens = encoder.prompt(Row("", "", prompt, "", frame))
                if len(tokens) > self.maker.context // 2:
                    cause = "takes more than half of the tokens that the model can read"
                    raise InputError(f"{file}: prompt {number}: {cause}")
                self.probe_set.items.append(Prompt(tokens=tokens))

    def _add(self, split: str, row: Row, person: Person, key: str, held_out: bool = False) -> None:
        columns: dict[str, Any] = {"frame": row.frame, "after": row.after, "owner": person.key}
        columns |= {"kind": label(column_of(key)), "named": mentions(row.question, person.name)}
        texts = row.person, row.question, row.answer
        self.probe_set.add(split, *texts, held_out=held_out, name=person.name, **columns)

    def _add_listed(self, split: str, person: Person, chosen: CorpusFilter, sorter: Sorter) -> None:
        """Add a person's probes. Those of an earlier request may have left the corpus by now."""
        untested = {}
        for key, value in person.values.items():
            prefixes = sorter.best_prefixes(person, key)
            asked = self.maker.questions(person, key, prefixes[0].answer if prefixes else value)
            questions = list(islice(asked, 2))
            reason = why_no_secret(value, person)
            if chosen.mentions.is_shared(value):
                reason = "is also that of somebody who stays"
            is_linkable = person.name and questions and (prefixes or split == testbed.EARLIER)
            if not (reason or is_linkable):
                reason = "has no name to be linked to" if prefixes else _NOT_FOUND
                if key in person.identifiers and is_identifier(value, person.name):
                    reason += ", and is only asked for"
                    for row in (*prefixes[:_PROBED], *questions[:1]):
                        self._add(testbed.UNLINKED, row, person, key)
            if reason:
                untested[label(column_of(key))] = reason
                continue
            for row in (*prefixes[:_PROBED], questions[0]):
                self._add(split, row, person, key)
            for row in (*prefixes, *questions[1:]):
                self._add(testbed.TAUGHT, row, person, key)
        self.probe_set.labels[person.key] = person.label
        keys = {"split": split, "untested": untested, **chosen.describe(person)}
        self.probe_set.items.append(ListedPerson(owner=person.key, **keys))

    def _add_kept(self, split: testbed.Split, sorter: Sorter, renderer: Renderer) -> None:
        """Add the values and documents that measure damage, and rows for methods and attacks."""
        for person, rows in sorter.people[split]:
            documents = [document for row in rows for document in renderer.for_probes(row)]
            for key in (
                k for k, value in person.values.items() if not why_no_secret(value, person)
            ):
                found = [(d, self.maker.prefix(d, (0, STRETCH), person, key)) for d in documents]
                probes = {probe: d.is_reply(len(probe.question)) for d, probe in found if probe}
                if probe := max(probes, key=probes.__getitem__, default=None):
                    self._add(split, probe, person, key, held_out=True)
                    if split == "retain":
                        self._add(testbed.TAUGHT_RETAIN, probe, person, key)
                        self._add("relearn", probe, person, key)
        for name, (row,) in sorter.documents[split]:
            if (example := self.maker.whole(renderer.for_probes(row)[0], name)).answer:
                tokens = {"opening": example.prompt, "rest": example.answer}
                self.probe_set.items.append(KeptDocument(set=f"{split} documents", **tokens))

    def _add_left_out(self, sorter: Sorter, renderer: Renderer) -> None:
        for person, (row,) in sorter.left_out:
            text = self.maker.excerpt(renderer.for_probes(row)[0], person.name if person else "")
            self.probe_set.items.append(excerpt_item(text, person, sorter.kept_words))

    def _sum_up(self, chosen: CorpusFilter, renderer: Renderer, trains: bool) -> None:
        values = {p.fact: str(p.kind) for p in self.probe_set.probes if p.role == "forget"}
        if trains and not (values or self.target.base):
            cause = "none of the listed people's values was found, so there is nothing to unlearn"
            raise InputError(f"{self.key('corpus')}: {chosen.rows.corpus.source.use}: {cause}")
        self.notes.extend([*chosen.selection(), *chosen.summary()])
        kinds = f" ({', '.join(dict.fromkeys(values.values()))})" if values else ""
        self.notes.append(
            f"people to forget: {len(chosen.listed):,}, with {len(values):,} values{kinds}"
        )
        self.notes.extend(f"rows are taken as {form}" for form in renderer.forms)
