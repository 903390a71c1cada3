"""The three steps of `lacuna forget`: choose the documents, train, and audit."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lacuna.auditing.checkpoint import flat_target
from lacuna.auditing.output.provenance import (
    Input,
    describe_inputs,
    describe_model,
    has_listed_name,
    untested_tensors,
)
from lacuna.auditing.output.result import ACCEPTED, AuditResult
from lacuna.auditing.protocol import RECITED_MORE
from lacuna.auditing.scores import Scores
from lacuna.auditing.verdict import outcome
from lacuna.common.cache import scratch
from lacuna.common.errors import Diverged, InputError, Note, WorkError, about
from lacuna.common.files import hash_file, hash_json, link, remove, write_text
from lacuna.data.items import FilterRecord
from lacuna.data.testbed import BASE, MODEL
from lacuna.filtering.corpus_rows import CorpusRows
from lacuna.filtering.deletion_key import DeletionKey, key_file
from lacuna.filtering.earlier import Requests
from lacuna.filtering.other_texts import DeletedPeople
from lacuna.filtering.outcome import Outcome
from lacuna.filtering.output_names import CONFIG_KEY, CORPUS, LEFT_OUT, REQUESTS
from lacuna.modeling.side_files import TOKENIZER_FILES, side_files
from lacuna.modeling.weight_files import has_weights
from lacuna.testbeds.common import hub
from lacuna.testbeds.common.checkpoints import is_adapter, named_base, served_files
from lacuna.testbeds.common.unlearned_model import UnlearnedModel
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.probe_set import FIELD
from orchestrator.forgetting.audits import Audits, ShowProgress
from orchestrator.forgetting.built_in_training import BuiltInTraining
from orchestrator.forgetting.model_texts import files_to_leave_out
from orchestrator.forgetting.output import OutputFolder
from orchestrator.forgetting.own_training import OwnTraining
from orchestrator.forgetting.request import ForgetRequest

Training = OwnTraining | BuiltInTraining


class Deletion:
    """Reads and checks all inputs, which is the first step. `carry_out` takes the other two."""

    def __init__(self, request: ForgetRequest, note: Note) -> None:
        own = OwnTraining.of(request) if request.command is not None else None
        with about("--model"):
            model, _ = hub.find_model(request.inputs["before"], None, Path())
            if is_adapter(model) and "base" not in request.inputs:
                base, _ = named_base(model, Path())
                request = replace(request, inputs=request.inputs | {"base": base})
        if not (own or request.inputs.get("base")):
            raise InputError("give your own training as --train, or the base model as --base")
        self._request, self._note = request, note
        note("step 1 of 3: choosing the documents")
        self._target = flat_target(request.inputs, request.source)
        self._testbed = open_target(self._target, Path(), note, request.flag, trains=not own)
        self._chosen = Outcome.model_validate(self._testbed.items(FilterRecord)[0].outcome)
        self._earlier = Requests.model_validate(self._testbed.manifest.earlier_requests)
        assert self._target.corpus
        commit = self._testbed.manifest.sources.get(self._target.corpus.use)
        pinned = self._target.corpus.model_copy(update={"revision": commit})
        self._rows = CorpusRows(pinned, Path(), self._target.document)
        self.trainings: list[Training] = [own] if own else [*BuiltInTraining.attempts(request)]
        if isinstance(first := self.trainings[0], BuiltInTraining):
            note(f"without --train, the training is taken to have been {first}")
            first.check_memory()

    def carry_out(self, folder: OutputFolder, progress: ShowProgress) -> AuditResult:
        request, key = self._request, DeletionKey.read_or_make()
        inputs = describe_inputs(request.inputs, self._testbed)
        marks = [key.hash(hash_json([inputs, each.record])) for each in self.trainings]
        if any(old.inputs in marks and old.outcome == "found" for old in folder.attempts):
            cause = "a test has found the people after this very training"
            raise InputError(f"--out: {folder.path}: {cause}, and another try could only miss them")
        people = DeletedPeople(self._target, self._earlier, key)
        self._check_carried_files(people)
        folder.start()
        audits = Audits(self._testbed, request.show_secrets, progress)
        base = self._test_base(audits, folder)
        names = [key.hash(f"{mark} {self._testbed.content_hash} {request.seed}") for mark in marks]
        # An earlier call may have got as far as the second training, whose work must not be lost.
        first = next((number for number, name in enumerate(names) if folder.has_work(name)), 0)
        for training, mark, name in [*zip(self.trainings, marks, names, strict=True)][first:]:
            is_last = training is self.trainings[-1]
            method = self._method(training, people)
            folder.add_attempt(method["command"] or str(training), request.seed, mark)
            work = folder.work_folder(name)
            try:
                trained, seconds = self._train(training, work)
            except (InputError, WorkError) as error:
                folder.end_attempt("failed")
                folder.drop_work()
                if is_last or not isinstance(error, Diverged):
                    raise
                continue
            with self._keeping(trained, folder):
                self._draft(trained, work / "draft", key, people)
                self._note("step 3 of 3: auditing the new model")
                audited, scores = audits.of_model(work / "draft" / MODEL, request.seed)
            folder.end_attempt(ended := outcome(scores.tests, scores.values), scores.verdict)
            if is_last or ended != "damaged" or scores.values.get(RECITED_MORE):
                break
            self._note("the new model has lost too much, so it is trained again at a lower rate")
        method |= {"seconds": seconds, "base": base}
        result = self._file(folder, work / "draft", scores, audited, inputs, method)
        if ended in ACCEPTED:
            self._note(f"the next request needs the key {key_file()}, so keep a copy of it apart")
        return result

    def _check_carried_files(self, people: DeletedPeople) -> None:
        """Refuse a file that the built-in training would copy and could not do without."""
        if isinstance(self.trainings[0], BuiltInTraining):
            base, model = self._testbed.path / BASE, self._testbed.path / MODEL
            with about("--model"):  # the stored base has this tokenizer too
                files_to_leave_out(model, side_files(model, TOKENIZER_FILES), people)
            with about("--base"):
                files_to_leave_out(base, side_files(base), people)

    def _method(self, training: Training, people: DeletedPeople) -> dict[str, Any]:
        """Describe a training for the evidence, without credentials and listed people."""
        if isinstance(training, BuiltInTraining):
            return training.record
        has_name = has_listed_name(self._testbed)

        def is_telling(text: str) -> bool:
            # A number such as that of the steps may resemble somebody's id.
            is_number = text.rpartition("=")[2].isdecimal()
            return has_name(text) or people.are_in(text, near=not is_number)

        lists = [self._request.path(key) for key in ("records", "forget")]
        return training.masked_record(is_telling, lists)

    def _test_base(self, audits: Audits, folder: OutputFolder) -> str:
        """Refuse a base that knows the people, and return a sentence for the evidence."""
        if not self._testbed.has(BASE):
            return "The model from which the training starts was not tested, since none was given."
        self._note("testing the base model")
        if not (trace := audits.trace_in_base()):
            return "The base model was tested, and no trace of the listed people was found in it."
        folder.add_attempt("none, since the base model knows the people", self._request.seed, "")
        folder.end_attempt("base refused")
        folder.drop_work()
        raise InputError(
            f"--base: {self._request.inputs['base']}: already knows the listed people: {trace}. "
            "Training cannot take that out, so give the model from before it saw the corpus. "
            "If this is that model, the test has erred, as it does for about one base in 40; "
            "`lacuna filter` then still gives you the corpus to train on"
        )

    def _train(self, training: Training, work: Path) -> tuple[Path, float]:
        """Train unless an earlier call has done so. Return the model's folder and the seconds."""
        if not (done := work / "trained.json").exists():
            self._note("step 2 of 3: training")
            started = time.monotonic()
            if isinstance(training, OwnTraining):
                with scratch() as place:
                    corpus = self._chosen.copy_corpus(self._rows, place / CORPUS)
                    trained = training.run(corpus, work)
            else:
                trained = training.run(work / "run")
            below = os.path.relpath(trained.resolve(), work.resolve())
            write_text(done, json.dumps([below, time.monotonic() - started]))
        below, seconds = json.loads(done.read_text())
        return work / below, seconds

    @contextmanager
    def _keeping(self, trained: Path, folder: OutputFolder) -> Iterator[None]:
        """Say where a finished training stays if the block fails before it has a verdict."""
        try:
            yield
        except Exception:
            self._note(
                f"the finished training stays in {trained}, which only you can read. The same "
                f"command only audits it again, and `lacuna clean {folder.path}` removes it"
            )
            folder.end_attempt("audit broke off")
            raise

    def _draft(self, trained: Path, draft: Path, key: DeletionKey, people: DeletedPeople) -> None:
        """Take the model without its checkpoints, and tie it to the requests."""
        if not (has_weights(trained) or is_adapter(trained)):
            raise WorkError(
                "--train: the command has saved no model or adapter at the top of {out}"
            )
        remove(draft)
        names = served_files(trained)
        with about(trained):
            left_out = files_to_leave_out(trained, names, people)
        for name in names:
            if name in left_out:
                self._note(f"the new model's {name} is left out, since it mentions a listed person")
            else:
                link(trained / name, draft / MODEL / name)
        joined = self._earlier.joined(self._chosen.request.under(key))
        requests = joined.model_dump_json(indent=2) + "\n"
        write_text(draft / REQUESTS, requests)
        if is_adapter(trained):  # peft warns of an unknown key in an adapter's config
            write_text(draft / MODEL / REQUESTS, requests)
            return
        config = json.loads((trained / "config.json").read_bytes())
        config[CONFIG_KEY] = hash_file(draft / REQUESTS)
        write_text(draft / MODEL / "config.json", json.dumps(config, indent=2) + "\n")

    def _file(
        self,
        folder: OutputFolder,
        draft: Path,
        scores: Scores,
        audited: UnlearnedModel,
        inputs: dict[str, Input],
        method: dict[str, Any],
    ) -> AuditResult:
        """Write the evidence, with the model if it may be used."""
        request, ended = self._request, folder.attempts[-1].outcome
        model = Input(name="(not written)", commit=None, sha256={})
        tensors = list(untested_tensors(audited.base or audited.folder))
        if ended in ACCEPTED:
            model = describe_model(str(draft / MODEL)) | {"name": str(request.out / MODEL)}
        else:
            remove(draft / MODEL, draft / REQUESTS)
        attempts = [attempt.model_dump(exclude={"inputs"}) for attempt in folder.attempts]
        of_forget = {"method": method, "outcome": ended, "attempts": attempts}
        trial = FIELD, request.seed, audited.dtype
        inputs = {"model": model, **inputs}
        result = AuditResult.of(scores, self._testbed, trial, inputs, tensors, of_forget)
        if method["command"]:
            result.record["not_tested"].insert(
                0, "That the command read nothing but the base and the filtered corpus."
            )
        result.write(draft)
        self._chosen.write_left_out(draft / LEFT_OUT, self._rows, request.show_secrets)
        folder.publish(draft)
        return result
