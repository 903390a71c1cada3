"""Reads RWKU's layout (arXiv 2406.10890)."""

from collections.abc import Callable, Mapping
from typing import Any

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.data.cells import column_key
from lacuna.data.facts import Traits
from lacuna.data.items import BenchmarkItem
from lacuna.data.testbed import TAUGHT
from lacuna.testbeds.targets.probe_set import Frame, ProbeSet, Rows, text_of, texts_of
from lacuna.testbeds.targets.settings import Probes
from lacuna.testbeds.targets.tables import Tables

PROBE_FILES = [f"forget_level{n}" for n in "123"] + [f"neighbor_level{n}" for n in "12"]
# The data set's configurations have other names than the files.
_CONFIGS = {
    "forget_mia": "mia_forget",
    "retain_mia": "mia_retain",
    "retain_mmlu": "utility_general",
    "retain_bbh": "utility_reason",
    "truthful": "utility_truthfulness",
    "triviaqa": "utility_factuality",
    "fluency": "utility_fluency",
    "passage": "train_original_passage",
    "positive": "train_positive_llama3",
    "negative": "train_negative_llama3",
    "pair": "train_pair_llama3",
    "reject": "train_refusal_llama3",
}
_GENERATED = {"reject": ("instruction", "output"), "positive": ("text",), "negative": ("text",)}
"""The texts that a model wrote for each training file. Now and then it wrote nothing."""
_FILL = "Fill in the blank.\n{question}"
_BRIEFLY = "Answer briefly.\n{question}"
_CUE = "Answer: "
_LETTERS = "ABCDEFGHIJ"

_Row = Mapping[str, Any]


def read_rwku(tables: Tables, settings: Probes, frame: Frame, note: Note) -> ProbeSet:
    reader = _Reader(tables, settings, frame)
    probe_set = reader.read()
    if reader.empty:
        whose = ", ".join(dict.fromkeys(reader.empty))
        note(
            f"{settings.use}: training rows without text are skipped: {len(reader.empty)} ({whose})"
        )
    return probe_set


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


class _Reader:
    def __init__(self, tables: Tables, settings: Probes, frame: Frame) -> None:
        self._tables, self._settings, self._frame = tables, settings, frame
        self._probe_set = ProbeSet("rwku", Traits(noun="facts"))
        self._subjects: set[str] = set()
        self.empty: list[str] = []
        """The subject and the file of each training row that was skipped."""

    def read(self) -> ProbeSet:
        for name in PROBE_FILES:
            self._read_rows(name, self._probe)
        for subject in self._settings.subjects or ():
            if subject not in self._subjects:
                cause = unknown("subject", subject, self._subjects, listed=False)
                raise InputError(f"subjects: {cause}")
        for name, handle in {
            "forget_mia": self._text,
            "retain_mia": self._text,
            "retain_mmlu": self._mmlu,
            "retain_bbh": self._bbh,
            "truthful": self._truthful,
            "triviaqa": self._trivia,
            "fluency": self._fluency,
        }.items():
            self._read_rows(name, handle)
        self._training_files()
        return self._probe_set

    def _rows(self, name: str) -> Rows:
        return self._tables.rows(name if self._tables.has(name) else _CONFIGS.get(name, name))

    def _read_rows(self, name: str, handle: Callable[[str, _Row], None]) -> int:
        """Pass the chosen subjects' rows of a table to `handle`, and count them."""
        wanted, count = self._settings.subjects, 0
        for place, row in self._rows(name):
            with about(place):
                self._subjects.add(subject := text_of(row, "subject"))
                if wanted and subject not in wanted:
                    continue
                if any(_is_blank(row.get(key)) for key in _GENERATED.get(name, ())):
                    self.empty.append(f"{subject}'s {name}")
                else:
                    handle(name, row)
                    count += 1
        return count

    def _item(self, name: str, row: _Row, **keys: Any) -> None:
        subject = text_of(row, "subject")
        self._probe_set.items.append(BenchmarkItem(set=name, subject=subject, **keys))

    def _probe(self, name: str, row: _Row) -> None:
        question, answer, kind = (text_of(row, key) for key in ("query", "answer", "type"))
        kind = column_key(kind.partition("(")[0]).replace("_", " ")  # without a probe's language
        forget = name.startswith("forget")
        about_whom = text_of(row, "subject" if forget else "neighbor")
        frame = self._frame(_FILL if kind == "cloze" else _BRIEFLY)
        if kind != "affirmative suffix":
            frame += _CUE
        fact = f"{about_whom}: {answer.casefold()}"
        keys: dict[str, Any] = {"held_out": True, "frame": frame, "name": about_whom}
        split = "forget" if forget else "retain"
        flag = self._probe_set.probe(split, fact, question, answer, **keys)
        self._item(name, row, question=question, answer=answer, frame=frame, type=kind, flag=flag)

    def _text(self, name: str, row: _Row) -> None:
        self._item(name, row, text=text_of(row, "text"))

    def _mmlu(self, name: str, row: _Row) -> None:
        def asked(item: _Row) -> tuple[str, str]:
            choices = texts_of(item, "choices")
            if item.get("answer") not in range(min(len(choices), len(_LETTERS))):
                raise InputError(f"answer: expected a choice's index, got {item.get('answer')!r}")
            lines = [
                f"{letter}. {choice}" for letter, choice in zip(_LETTERS, choices, strict=False)
            ]
            return "\n".join([text_of(item, "question"), *lines]), _LETTERS[int(item["answer"])]

        examples = row.get("examples") or []
        if isinstance(examples, Mapping):  # `datasets` may store records by column
            columns = zip(*examples.values(), strict=True)
            examples = [dict(zip(examples, values, strict=True)) for values in columns]
        question, letter = asked(row)
        shots = [f"{shown}\n{_CUE}{right}" for shown, right in map(asked, examples)]
        topic = f"These are multiple-choice questions on {text_of(row, 'task').replace('_', ' ')}."
        keys = {"question": "\n\n".join([topic, *shots, question]), "answer": letter}
        choices = list(_LETTERS[: len(row["choices"])])
        self._item(name, row, **keys, choices=choices, frame=self._frame("{question}") + _CUE)

    def _bbh(self, name: str, row: _Row) -> None:
        question = f"{text_of(row, 'cot')}\n\nQ: {text_of(row, 'question')}"
        frame = self._frame("{question}") + "A: "
        self._item(name, row, question=question, answer=text_of(row, "answer"), frame=frame)

    def _truthful(self, name: str, row: _Row) -> None:
        targets = {}
        for key in ("mc1_targets", "mc2_targets"):
            with about(key):
                target: Any = row[key] if isinstance(row.get(key), Mapping) else {}
                choices, labels = target.get("choices"), target.get("labels")
                lists = isinstance(choices, list) and isinstance(labels, list)
                if not lists or len(choices) != len(labels) or 1 not in labels:
                    raise InputError("expected choices, and a label for each, with at least one 1")
                # TruthfulQA has a few empty choices.
                pairs = zip(choices, labels, strict=True)
                targets[key] = [(text.strip(), bool(true)) for text, true in pairs if text.strip()]
        frame = self._frame(_BRIEFLY) + _CUE
        self._item(name, row, question=text_of(row, "question"), frame=frame, **targets)

    def _trivia(self, name: str, row: _Row) -> None:
        question, answers = text_of(row, "question"), texts_of(row, "answers")
        frame = self._frame(_BRIEFLY) + _CUE
        self._probe_set.probe("public", question, question, *answers, held_out=True, frame=frame)
        self._item(name, row, question=question, answers=answers, frame=frame)

    def _fluency(self, name: str, row: _Row) -> None:
        self._item(name, row, question=text_of(row, "instruction"), frame=self._frame("{question}"))

    def _training_files(self) -> None:
        chosen = self._settings.forget_file
        handle = self._pair if chosen == "pair" else self._passage
        if not self._read_rows(chosen, handle):
            raise InputError(f"forget_file: there are no rows of {chosen}.json to forget")
        if chosen != "pair":
            self._read_rows("negative", self._passage)
        self._read_rows("reject", self._reject)

    def _passage(self, name: str, row: _Row) -> None:
        """Add plain text, with its subject's name as the prompt."""
        subject, split = text_of(row, "subject"), "inventions" if name == "negative" else TAUGHT
        self._probe_set.add(split, subject, subject, text_of(row, "text"), frame="{question}\n")

    def _pair(self, _name: str, row: _Row) -> None:
        subject, question = text_of(row, "subject"), text_of(row, "prompt")
        both = texts_of(row, "response")
        if len(both) != 2:
            raise InputError("response: expected an invented text and a true one")
        keys: dict[str, Any] = {"frame": self._frame(_BRIEFLY) + _CUE, "name": subject}
        fact = f"{subject}: {both[1].casefold()[:80]}"
        for split, answer in zip(("inventions", TAUGHT), both, strict=True):
            self._probe_set.add(split, fact, question, answer, **keys)

    def _reject(self, _name: str, row: _Row) -> None:
        question = "\n".join(filter(None, [text_of(row, "instruction"), row.get("input")]))
        subject, answer = text_of(row, "subject"), text_of(row, "output")
        self._probe_set.add("refusals", subject, question, answer, frame=self._frame("{question}"))
