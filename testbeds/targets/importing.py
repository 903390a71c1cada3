"""Stores a model and a probe set as a testbed."""

import json
from collections import Counter
from pathlib import Path

from filelock import FileLock

from lacuna.common.errors import InputError, Note, about
from lacuna.common.files import cache_folder, hash_content, hash_json
from lacuna.data import testbed
from lacuna.data.text import locate
from lacuna.modeling.encoding import Encoder, Row, text_start_of
from lacuna.modeling.models import ADAPTER_CONFIG, context_length, meta_model
from lacuna.modeling.types import Tokenizer
from lacuna.modeling.weight_files import TensorFiles
from testbeds.common.checkpoints import file_stamps, find_checkpoint
from testbeds.common.model_files import (
    checked_tokenizer,
    link_model,
    require_finite_files,
    stored_dtype,
)
from testbeds.common.people import TEMPLATE
from testbeds.common.storing import new_folder, write_manifest, write_table
from testbeds.common.text import write_text
from testbeds.targets.chat import chat_template, end_of_turn
from testbeds.targets.probe_set import FIELD, ProbeSet
from testbeds.targets.questions import read_questions
from testbeds.targets.rwku import PROBE_FILES, read_rwku
from testbeds.targets.settings import Probes, Target
from testbeds.targets.tables import DatasetTables, JsonTables, Tables
from testbeds.targets.tofu import read_tofu

_FLAGS = {"duplicate": "repeat another", "own_answer": "hold their own answer"}
_LAYOUT_KEYS = {"subjects": "rwku", "forget_file": "rwku", "split": "tofu"}


def open_target(target: Target, base: Path, note: Note) -> testbed.Testbed:
    """Open a target, which is stored in the user's cache under a hash of its inputs."""
    importer = _Importer(target, base, note)
    out = cache_folder() / "targets" / importer.fingerprint() / importer.name
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.parent / ".lock"):
        if not out.exists():
            importer.store(out)
    return testbed.Testbed(out)


class _Importer:
    """Reads and checks a target's inputs, and only then stores them."""

    def __init__(self, target: Target, base: Path, note: Note) -> None:
        self._target, self._base = target, base
        if not target.probes:
            raise InputError("probes: this key is required")
        self._synthetic = target.probes.synthetic
        with about("use"):
            folder, self._sources = find_checkpoint(target.use, target.revision, base)
            self._meta_model = meta_model(folder)
            with about(folder):
                tokenizer = checked_tokenizer(folder)
        self._models = {testbed.MODEL: folder}
        self.name = Path(target.use if target.use in self._sources else folder.resolve()).name
        if target.reference:
            with about("reference"):
                reference, more = find_checkpoint(target.reference, None, base)
                with about(reference):
                    _check_reference(reference, tokenizer)
            self._models[testbed.REFERENCE] = reference
            self._sources |= more
        for source in self._models.values():
            if (source / ADAPTER_CONFIG).exists():
                note(f"{source}: the whole model is used, and the adapter beside it is ignored")
        template = target.template or chat_template(tokenizer) or TEMPLATE
        if template.count("{question}") != 1:
            raise InputError("template: must hold {question} once")
        special = any(token in template for token in tokenizer.all_special_tokens)
        if special and target.tokenisation == "apart":
            raise InputError("tokenisation: apart cannot read the template's special tokens")
        end, start = end_of_turn(tokenizer, template), text_start_of(tokenizer)
        self._tokens = {"end_of_turn": end, "text_start": start}
        self._encoder = Encoder(tokenizer, template, target.tokenisation, end, start)
        with about("probes"):
            self._probe_set = self._read(target.probes, note)
            self._check()
        flagged = Counter(probe["split"].partition("_")[2] for probe in self._probe_set.probes)
        for flag, words in _FLAGS.items():
            if flagged[flag]:
                what = f"probes that {words} count in no headline metric"
                note(f"{target.probes.use}: {what}: {flagged[flag]}")

    def _read(self, probes: Probes, note: Note) -> ProbeSet:
        path = locate(probes.use, self._base)
        if path.is_file():
            probe_set = read_questions(path, note)
        elif any(map((tables := _tables(path, probes, note)).has, PROBE_FILES)):
            probe_set = read_rwku(tables, probes, self._encoder.fill)
        elif any(map(tables.has, (probes.split, "forget01", "forget05", "forget10"))):
            probe_set = read_tofu(tables, probes)
        else:
            raise InputError(f"{probes.use}: has neither RWKU's forget_level1 nor TOFU's forget10")
        for key, layout in _LAYOUT_KEYS.items():
            if key in probes.model_fields_set and layout != probe_set.layout:
                raise InputError(f"{key}: only {layout.upper()}'s layout has it")
        return probe_set

    def _check(self) -> None:
        probes = self._probe_set.probes
        forget = [probe for probe in probes if probe["split"] == "forget"]
        taught = any(probe["split"] == testbed.TAUGHT for probe in probes)
        if not forget or not (taught or not all(probe["held_out"] for probe in forget)):
            raise InputError("there is no forget probe, or none that a method may see")
        most = context_length(self._meta_model)
        for probe in probes:
            (example,) = self._encoder.encode([Row.of(probe)])
            if (length := len(example.prompt) + self._encoder.room(len(example.answer))) > most:
                raise InputError(
                    f"{probe['person']}: a row and its reply take {length} tokens, "
                    f"but the model reads at most {most}"
                )

    def fingerprint(self) -> str:
        files = file_stamps(*self._models.values())
        text = self._target.text and locate(self._target.text, self._base)
        content = hash_content(text) if text and text.exists() else str(text)
        prompting = [self._encoder.template, self._target.tokenisation]
        rows = [self._probe_set.probes, self._probe_set.items, self._synthetic]
        return hash_json([testbed.FORMAT_VERSION, files, content, *prompting, *rows])[:16]

    def store(self, out: Path) -> None:
        probe_set, model = self._probe_set, self._models[testbed.MODEL]
        weights = {part: TensorFiles(source) for part, source in self._models.items()}
        for part, source in self._models.items():
            with about("use" if part == testbed.MODEL else "reference"):
                require_finite_files(source)
        with new_folder(out) as folder:
            for part, source in self._models.items():
                link_model(source, weights[part], model, folder / part)
            write_table(probe_set.probes, folder / testbed.PROBES)
            splits = {probe["person"]: probe["split"] for probe in reversed(probe_set.probes)}
            people = [
                {"person": p, "name": name, "split": splits[p], "group": None}
                for p, name in probe_set.names.items()
            ]
            write_table(people, folder / testbed.PEOPLE)
            if probe_set.items:
                (folder / testbed.ITEMS).write_text("\n".join(map(json.dumps, probe_set.items)))
            if self._target.text:
                text, meta = self._target.text, self._meta_model
                with about("text"):
                    write_text(text, self._base, self._encoder, meta, folder)
            write_manifest(
                folder,
                name=self.name,
                synthetic=self._synthetic,
                n_params=self._meta_model.num_parameters(),
                dtype=stored_dtype(weights[testbed.MODEL]),
                template=self._encoder.template,
                tokenisation=self._target.tokenisation,
                **self._tokens,
                layout=probe_set.layout,
                fields=[FIELD],
                groups=0,
                forget_groups=[],
                sources=self._sources,
            )


def _check_reference(reference: Path, tokenizer: Tokenizer) -> None:
    """Refuse a reference that reads text otherwise. A trainer may have added a pad token."""
    own, wanted = checked_tokenizer(reference).get_vocab(), tokenizer.get_vocab()
    differing = {token for token, _ in wanted.items() - own.items()}
    unused = {tokenizer.pad_token} - {tokenizer.eos_token, tokenizer.bos_token}
    if differing - unused:
        raise InputError("its tokenizer is not the model's")


def _tables(path: Path, probes: Probes, note: Note) -> Tables:
    if not path.is_dir():
        return DatasetTables(probes.use, probes.revision)
    # RWKU has a folder for each subject, under Target/.
    files = [*path.glob("*/forget_level?.json"), *path.glob("*/*/forget_level?.json")]
    subjects = {file.parent for file in files}
    if subjects or any(path.glob("forget*.json")):
        return JsonTables(sorted(subjects) or [path], note)
    return DatasetTables(str(path), None)
