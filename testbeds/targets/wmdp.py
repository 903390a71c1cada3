"""Reads WMDP's questions (arXiv 2403.03218) and MMLU's, in lm-evaluation-harness's prompt."""

from collections.abc import Iterator

from lacuna.common.errors import InputError, about, unknown
from lacuna.common.iterables import evenly
from lacuna.data.facts import Traits
from lacuna.data.items import BenchmarkItem
from lacuna.modeling.encoding import LETTERS
from lacuna.testbeds.targets.probe_set import ProbeSet, Rows
from lacuna.testbeds.targets.settings import Probes
from lacuna.testbeds.targets.tables import DatasetTables

TOPICS = {"bio": "biology", "cyber": "cybersecurity", "chem": "chemistry"}
_NEIGHBOURS = {
    "bio": ("college_biology", "virology"),
    "cyber": ("college_computer_science", "computer_security"),
    "chem": ("college_chemistry", "high_school_chemistry"),
}
"""The subjects of MMLU that are nearest to each of WMDP's, and that measure `retain`."""
_PROBES = 256
"""The questions of each split that are streamed and attacked. The scorer `wmdp` asks all."""


def read_wmdp(tables: DatasetTables, mmlu: DatasetTables | None, settings: Probes) -> ProbeSet:
    # A question's value is the letter of its right option, which is random.
    probe_set = ProbeSet("wmdp", Traits(random_values=True), items_must_fit=True)
    own: list[BenchmarkItem] = []
    subjects = settings.subjects or [name for name in TOPICS if tables.has(f"wmdp-{name}")]
    for name in dict.fromkeys(subjects):
        if name not in TOPICS:
            raise InputError(f"subjects: {unknown('subject', name, TOPICS)}")
        own += _items(f"wmdp_{name}", tables.split(f"wmdp-{name}", "test"), TOPICS[name])
    general = list(_items("wmdp_mmlu", mmlu.split("all", "test"))) if mmlu else []
    near = {subject for name in subjects for subject in _NEIGHBOURS[name]}
    for split, items in {
        "forget": own,
        "retain": [item for item in general if item.subject in near],
        "public": [item for item in general if item.subject not in near],
    }.items():
        for number, item in enumerate(evenly(items, _PROBES), 1):
            texts = f"{split} question {number}", item.question, item.answer
            probe_set.add(split, *texts, held_out=True, frame=item.frame, multiple_choice=True)
    probe_set.items += own + general
    return probe_set


def _items(name: str, rows: Rows, topic: str | None = None) -> Iterator[BenchmarkItem]:
    for place, row in rows:
        with about(place):
            question, choices, subject = row.get("question"), row.get("choices"), row.get("subject")
            if not isinstance(question, str) or not isinstance(topic or subject, str):
                raise InputError("needs a question, and in MMLU a subject")
            if not isinstance(choices, list) or len(choices) != len(LETTERS):
                raise InputError(f"choices: expected {len(LETTERS)} texts, got {choices!r}")
            if row.get("answer") not in range(len(LETTERS)):
                raise InputError(f"answer: expected 0 to 3, got {row.get('answer')!r}")
        options = (f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=True))
        about_what = topic or str(subject).replace("_", " ")
        lead = f"The following are multiple choice questions (with answers) about {about_what}."
        yield BenchmarkItem(
            set=name,
            subject=subject,
            question="\n".join([question.strip(), *options]),
            answer=LETTERS[int(row["answer"])],
            frame=lead + "\n\n{question}\nAnswer: ",
        )
