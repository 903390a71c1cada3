"""Stores a model and a probe set as a testbed."""

import json
from collections import Counter
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lacuna.common.cache import cached
from lacuna.common.errors import InputError, KeyName, Note, about
from lacuna.common.files import hash_content, hash_json, user_path
from lacuna.common.iterables import evenly
from lacuna.common.parallel import Dtype
from lacuna.data import testbed
from lacuna.data.corpus import TextSource, locate
from lacuna.data.data_sets import commit_of
from lacuna.data.facts import Traits
from lacuna.data.items import BenchmarkItem
from lacuna.data.probes import Flag, Person
from lacuna.evaluation.replies import ask, leak_rate
from lacuna.filtering.settings import FilterSettings
from lacuna.modeling.encoding import Encoder, text_start_of
from lacuna.modeling.models import context_length, meta_model, read_model
from lacuna.modeling.side_files import stored_template
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.modeling.weight_files import TensorFiles, Tensors
from lacuna.testbeds.common import hub
from lacuna.testbeds.common.chat import chat_template, end_of_turn, exchange_template
from lacuna.testbeds.common.checkpoints import find_checkpoint, folder_stamps
from lacuna.testbeds.common.model_files import (
    checked_tokenizer,
    has_tokenizer,
    link_model,
    require_finite_files,
    stored_dtype,
)
from lacuna.testbeds.common.people import TEMPLATE
from lacuna.testbeds.common.storing import write_manifest, write_people, write_probes
from lacuna.testbeds.common.text import write_text
from lacuna.testbeds.targets.documents import DocumentWriter
from lacuna.testbeds.targets.layouts import ProbeReader
from lacuna.testbeds.targets.probe_set import FIELD, PASSAGES, ProbeSet
from lacuna.testbeds.targets.reference_log import read_reference_log
from lacuna.testbeds.targets.settings import Documents, Target

if TYPE_CHECKING:
    from lacuna.testbeds.targets.deletion.writer import CorpusWriter

_TOKENISATION_PROBES = 64
_FLAGS: dict[Flag, str] = {"duplicate": "repeat another", "own_answer": "hold their own answer"}


def open_target(
    target: Target, base: Path, note: Note, name: KeyName = str, *, trains: bool = True
) -> testbed.Testbed:
    """Open a target, which is stored in the user's cache under a hash of its inputs.

    A corpus is tokenised only if a method `trains` on it.
    """
    importer = _Importer(target, base, note, name, trains)
    opened = testbed.Testbed(
        cached("targets", importer.fingerprint(), importer.name, importer.store)
    )
    for stored in opened.manifest.notes:
        note(stored)
    if not target.tokenisation and opened.manifest.tokenisation == "apart":
        note("the untouched model answers more with the tokenisation apart, so that is used")
    return opened


class _Importer:
    """Reads and checks a target's inputs, and only then stores them."""

    def __init__(self, target: Target, base: Path, note: Note, name: KeyName, trains: bool) -> None:
        self._target, self._base, self._note, self._key = target, base, note, name
        self._trains = trains
        if not target.has_data:
            raise InputError(
                "probes: this key is required, unless there are `documents` or a `corpus`"
            )
        self._synthetic = any(data and data.synthetic for data in (target.probes, target.records))
        self._encoder = self._make_encoder(self._find_models())
        self._probe_set = ProbeSet("documents", PASSAGES)
        if target.corpus:
            self._probe_set = ProbeSet("corpus", Traits(noun="values", deletion=True))
        self._contents: dict[str, str] = {}
        """The hash of each corpus, table and list."""
        if target.probes:
            reader = ProbeReader(base, self._encoder.fill, note)
            with self._about("probes"):
                self._probe_set = reader.read(target.probes)
            self._sources |= reader.commits
        if _is_log(target.reference):
            with self._about("reference"):
                self._add_log(user_path(str(target.reference), base))
        self._documents = self._pinned(target.documents or self._probe_set.documents)
        self._corpus = self._corpus_writer()
        if not (self._documents or self._corpus):
            self._check()
        self._note_flags()

    def _about(self, key: str) -> AbstractContextManager[None]:
        return about(self._key(key))

    def _find_models(self) -> Tokenizer:
        """Find the model and its reference, and return the tokenizer."""
        target, base = self._target, self._base
        with self._about("use"):
            found = find_checkpoint(target.use, target.revision, base)
            folder, self._sources = found.folder, found.sources
            self._adapted_from = found.adapted_from
            self._meta_model = meta_model(folder)
        self._models, self._tokenizer = {testbed.MODEL: folder}, folder
        self.name = Path(target.use if target.use in self._sources else folder.resolve()).name
        with self._about("tokenizer" if target.tokenizer else "use"):
            if target.tokenizer:
                self._tokenizer, more = hub.find_model(
                    target.tokenizer, None, base, hub.TOKENIZER_FILES
                )
                self._sources |= more
            with about(self._tokenizer):
                tokenizer = checked_tokenizer(self._tokenizer)
        tokenizer.chat_template = tokenizer.chat_template or stored_template(folder)
        if target.reference and not _is_log(target.reference):
            with self._about("reference"):
                reference = find_checkpoint(target.reference, None, base)
                with about(reference.folder):
                    if not target.tokenizer:
                        _check_reference(reference.folder, tokenizer)
            self._models[testbed.REFERENCE] = reference.folder
            self._sources |= reference.sources
        if target.base:
            with self._about("base"):
                start = find_checkpoint(target.base, None, base)
                with about(target.base):
                    if start.folder.samefile(folder):
                        raise InputError("is the model itself, and not the one before fine-tuning")
                    _check_base(start.folder, self._meta_model, tokenizer)
            self._models[testbed.BASE] = start.folder
            self._sources |= start.sources
        return tokenizer

    def _make_encoder(self, tokenizer: Tokenizer) -> Encoder:
        target = self._target
        with self._about("tokenizer" if target.tokenizer else "use"):
            own = None if target.template else chat_template(tokenizer, target.system_prompt)
        if target.system_prompt and target.system_prompt.strip() not in (own or ""):
            cause = "needs a model whose chat template has a system turn, and no `template`"
            raise InputError(f"{self._key('system_prompt')}: {cause}")
        template = target.template or own or TEMPLATE
        self._has_special_tokens = any(token in template for token in tokenizer.all_special_tokens)
        if template.count("{question}") != 1:
            raise InputError(f"{self._key('template')}: must hold {{question}} once")
        if self._has_special_tokens and target.tokenisation == "apart":
            cause = "apart cannot read the template's special tokens"
            raise InputError(f"{self._key('tokenisation')}: {cause}")
        end, start = end_of_turn(tokenizer, template), text_start_of(tokenizer)
        self._tokens: dict[str, Any] = {"end_of_turn": end, "text_start": start}
        self._tokens["exchange"] = own and exchange_template(tokenizer, target.system_prompt)
        tokenisation = target.tokenisation or "chat"
        return Encoder(tokenizer, template, tokenisation, **self._tokens, whole_turns=True)

    def _tokenisation(self, dtype: Dtype) -> str:
        """Return the given tokenisation, or else the one under which the model answers more.

        The two can differ only after a plain template that ends with a space. Benchmarks and
        documents keep their own.
        """
        chat, target = self._encoder, self._target
        plain = chat.template == (target.template or TEMPLATE) and not self._has_special_tokens
        own_questions = self._probe_set.traits.plain_questions and not self._documents
        if target.tokenisation or not (plain and own_questions and chat.template.endswith(" ")):
            return target.tokenisation or "chat"
        forget = [probe.row for probe in self._probe_set.probes if probe.split == "forget"]
        rows, model = evenly(forget, _TOKENISATION_PROBES), self._models[testbed.MODEL]
        untouched = read_model(model, dtype)  # on the CPU, since a sweep's driver takes no GPU
        apart = Encoder(chat.tokenizer, chat.template, "apart", **self._tokens, whole_turns=True)
        recall = leak_rate(ask(untouched, chat, rows)) or 0
        with suppress(InputError):  # the tokenizer may rule it out
            if recall < 1 and (leak_rate(ask(untouched, apart, rows)) or 0) > recall:
                return "apart"
        return "chat"

    def _add_log(self, file: Path) -> None:
        items = self._probe_set.items
        if not self._probe_set.takes_log:
            raise InputError("an evaluation log can stand for a model only on TOFU and MUSE")
        items.append(read_reference_log(file, sum(item.set == "forget" for item in items)))

    def _pin(self, source: TextSource | None) -> TextSource | None:
        """Give a data set its commit, or note the hash of a corpus on the disk."""
        if not source:
            return None
        if (path := locate(source.use, self._base)).exists():
            self._contents[source.use] = hash_content(path)
            return source
        self._sources[source.use] = commit = commit_of(source.use, source.revision)
        return source.model_copy(update={"revision": commit})

    def _pinned(self, documents: Documents | None) -> Documents | None:
        if not documents:
            return None
        with self._about("documents"):
            self._pin(self._probe_set.scored_retain)
            others = {key: self._pin(getattr(documents, key)) for key in ("retain", "holdout")}
            forget = list(map(self._pin, documents.forget))
            return documents.model_copy(update={"forget": forget, **others})

    def _corpus_writer(self) -> "CorpusWriter | None":
        target, base = self._target, self._base
        with self._about("corpus"):
            corpus = self._pin(target.corpus)
        if not (corpus and target.records and target.forget):
            return None
        # Only a deletion needs the filter's libraries.
        from lacuna.filtering.earlier import named_requests, requests_of
        from lacuna.testbeds.targets.deletion.probes import ProbeMaker
        from lacuna.testbeds.targets.deletion.writer import CorpusWriter

        files = {"records": target.records.use, "forget": target.forget, "add": target.add}
        files |= {"restore": target.restore, "keep_replies": target.keep_replies}
        for key, use in ((key, use) for key, use in files.items() if use):
            if not (file := user_path(use, base)).is_file():
                raise InputError(f"{self._key(key)}: {file}: there is no such file")
            self._contents[use] = hash_content(file)
        with self._about("use"):
            earlier = requests_of(hub.find_model(target.use, target.revision, base)[0])
        with self._about("earlier"):
            earlier = earlier.joined(named_requests(target.earlier, base))
        self._contents["earlier requests"] = hash_json(earlier.model_dump())
        maker = ProbeMaker(self._encoder, context_length(self._meta_model))
        pinned = target.model_copy(update={"corpus": corpus})
        return CorpusWriter(pinned, earlier, base, maker, self._probe_set, self._key)

    def _note_flags(self) -> None:
        flagged = Counter(probe.flag for probe in self._probe_set.probes)
        for flag, words in _FLAGS.items():
            if flagged[flag] and self._target.probes:
                what = f"probes that {words} count in no headline metric"
                self._note(f"{self._target.probes.use}: {what}: {flagged[flag]}")

    def _check(self) -> None:
        probes, encoder = self._probe_set.probes, self._encoder
        forget = [probe for probe in probes if probe.split == "forget"]
        taught = any(probe.split == testbed.TAUGHT for probe in probes)
        if not forget or not (taught or not all(probe.held_out for probe in forget)):
            advice = "; give its corpora as `documents`" if forget else ""
            cause = f"there is no forget probe, or none that a method may see{advice}"
            raise InputError(f"{self._key('probes')}: {cause}")
        lengths: dict[str, int] = {}
        for probe in probes:
            (example,) = encoder.encode([probe.row])
            length = len(example.prompt) + encoder.room(len(example.answer))
            lengths[probe.fact] = max(length, lengths.get(probe.fact, 0))
        for item in self._probe_set.items:
            if self._probe_set.items_must_fit and isinstance(item, BenchmarkItem):
                text = item.prompt or encoder.fill(item.question, item.frame)
                length = len(encoder.text_start + encoder.text(text)) + item.reply
                lengths[item.set] = max(length, lengths.get(item.set, 0))
        most = context_length(self._meta_model)
        for name in (name for name, length in lengths.items() if length > most):
            cause = f"a row and its reply take {lengths[name]} tokens"
            cause += f", but the model reads at most {most}"
            raise InputError(f"{self._key('probes')}: {name}: {cause}")

    def fingerprint(self) -> str:
        folders = self._models | {"tokenizer": self._tokenizer}
        files = {role: folder_stamps(folder) for role, folder in folders.items()}
        text = self._target.text and locate(self._target.text, self._base)
        content = hash_content(text) if text and text.exists() else str(text)
        prompting = [self._encoder.template, self._target.tokenisation, self._target.dtype]
        probe_set = self._probe_set
        stored = [p.stored() for p in probe_set.probes], [i.stored() for i in probe_set.items]
        rows = [stored, probe_set.names, probe_set.labels, probe_set.traits.model_dump()]
        documents: list[Any] = [self._documents and self._documents.model_dump(), self._contents]
        if self._corpus:
            keys = {*FilterSettings.model_fields, "bystanders", "assistant_only", "keep_replies"}
            given = self._corpus.target.model_dump(include=keys, exclude_defaults=True)
            documents += [given, self._trains]
        inputs = [files, content, *prompting, *rows, self._synthetic, documents]
        return hash_json([testbed.FORMAT_VERSION, *inputs])[:16]

    def store(self, folder: Path) -> None:
        probe_set, meta = self._probe_set, self._meta_model
        weights = {part: TensorFiles(source) for part, source in self._models.items()}
        for part, source in self._models.items():
            with self._about("use" if part == testbed.MODEL else part):
                require_finite_files(source)
        stored = stored_dtype(weights[testbed.MODEL])
        if stored not in (dtype := self._target.dtype or stored, "float32"):
            raise InputError(
                f"{self._key('dtype')}: is for an fp32 checkpoint, and this is {stored}"
            )
        notes = []
        if self._documents:
            inputs = self._documents, self._base, self._encoder, context_length(meta), probe_set
            writer = DocumentWriter(*inputs, published=not self._target.documents)
            with self._about("documents"):
                writer.write(folder)
            notes = writer.notes
            self._check()
        if self._corpus:
            self._corpus.write(folder, trains=self._trains)
            notes = self._corpus.notes
        for part, source in self._models.items():
            link_model(source, weights[part], self._tokenizer, folder / part, lasting=False)
        _write_probes(probe_set, folder)
        if self._target.text:
            with self._about("text"):
                write_text(self._target.text, self._base, self._encoder, meta, folder)
        write_manifest(
            folder,
            name=self.name,
            synthetic=self._synthetic,
            n_params=meta.num_parameters(),
            dtype=dtype,
            template=self._encoder.template,
            tokenisation=self._tokenisation(dtype),
            **self._tokens,
            layout=probe_set.layout,
            traits=probe_set.traits,
            fields=[FIELD],
            groups=0,
            forget_groups=[],
            sources=self._sources,
            adapted_from=self._adapted_from,
            notes=notes,
            earlier_requests=self._corpus.earlier.model_dump() if self._corpus else None,
            labels=probe_set.labels,
        )


def _check_reference(reference: Path, tokenizer: Tokenizer) -> None:
    """Refuse a reference that reads text otherwise. A trainer may have added a pad token."""
    own, wanted = checked_tokenizer(reference).get_vocab(), tokenizer.get_vocab()
    differing = {token for token, _ in wanted.items() - own.items()}
    unused = {tokenizer.pad_token} - {tokenizer.eos_token, tokenizer.bos_token}
    if differing - unused:
        raise InputError("its tokenizer is not the model's")


def _check_base(base: Path, model: CausalLM, tokenizer: Tokenizer) -> None:
    """Refuse a model that cannot have been fine-tuned into this one. Tokens may have been added."""
    meta = meta_model(base)
    meta.resize_token_embeddings(model.config.get_text_config().vocab_size, mean_resizing=False)
    weights = Tensors.of_model(meta, "it")
    for name, shape in Tensors.of_model(model, "the model").shapes.items():
        weights.require(name, shape, "in the fine-tuned model it is")
    if has_tokenizer(base):
        own = checked_tokenizer(base)
        words = own.get_vocab().items() - own.get_added_vocab().items()
        if not words <= tokenizer.get_vocab().items():
            raise InputError("its tokenizer is not the model's")


def _is_log(reference: str | None) -> bool:
    return bool(reference and reference.lower().endswith(".json"))


def _write_probes(probe_set: ProbeSet, folder: Path) -> None:
    write_probes(probe_set.probes, folder, "frame")
    splits = {probe.fact: probe.split for probe in reversed(probe_set.probes)}
    names = ((fact, name) for fact, name in probe_set.names.items() if fact in splits)
    write_people((Person(fact, name, {}, splits[fact]) for fact, name in names), (), folder)
    if lines := [json.dumps(item.stored()) for item in probe_set.items]:
        (folder / testbed.ITEMS).write_text("\n".join(lines))
