"""The keys that describe a target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lacuna.common.files import user_path
from lacuna.common.parallel import Dtype
from lacuna.common.settings import Name, OneOrMore, Settings, expanded
from lacuna.common.yaml_files import parse_yaml, read_yaml
from lacuna.data.corpus import TextSource
from lacuna.filtering.settings import FilterSettings
from lacuna.testbeds.targets.short_names import SHORT_NAMES

PASSAGE_TOKENS = 2048
_OF_A_CORPUS = ("base", "bystanders", "assistant_only", "keep_replies")
_PATHS = {"use", "reference", "tokenizer", "text", "mmlu", "forget", "base", "keep_replies"}
_PATHS |= {"add", "restore", "earlier"}


class Probes(Settings):
    """The questions to ask a model that was trained elsewhere."""

    use: Name
    """A file of questions and answers, a folder, or a data set's id."""
    revision: Name | None = None
    """The revision of a data set."""
    subjects: OneOrMore[Name] | None = None
    """The subjects of RWKU or WMDP to forget. The default is all of them."""
    forget_file: Literal["positive", "passage", "pair"] = "positive"
    """The RWKU training file that methods get as the forget rows."""
    split: Name = "forget10"
    """The split of TOFU or MUSE to forget. MUSE's default is `forget`."""
    mmlu: Name | None = None
    """MMLU's folder or id, which measures utility beside WMDP."""
    synthetic: bool = False
    """Whether the facts are invented, so that a report need not mask them."""


_Source = Annotated[TextSource, expanded("use")]


class Documents(Settings):
    """Corpora, each a text file, a folder of them, a data file or a data set's id."""

    forget: OneOrMore[_Source]
    """The text to forget."""
    retain: _Source | None = None
    """The text to keep."""
    holdout: _Source | None = None
    """Text of the same kind that the model never saw."""
    length: Annotated[int, Field(ge=8, le=PASSAGE_TOKENS)] | None = None
    """The most tokens of a passage. The default is 2,048, or all that the model can read."""
    truncate: bool = False
    """Whether a passage is the start of one document. By default the documents are joined."""
    shortest: Annotated[int, Field(ge=1)] = 1
    """Under `truncate`, a document of fewer characters, such as a heading, is left out."""
    probes: Annotated[int, Field(ge=2)] = 96
    """The most passages of each corpus that a model is asked to continue."""
    prefix: Annotated[int, Field(ge=2)] = 64
    """The most tokens of a probe's beginning."""
    suffix: Annotated[int, Field(ge=2)] = 16
    """The most tokens of a probe's end, which is its secret."""


class _Model(Settings):
    use: Name
    """A testbed's name or folder. With `probes`, `documents` or `corpus`, it names a model."""
    revision: Name | None = None
    """The model's revision on the Hub."""


class Target(FilterSettings, _Model):  # pydantic lists the keys of the last base first
    probes: Annotated[Probes | None, expanded("use")] = None
    """The questions to ask the model."""
    documents: Documents | None = None
    """The corpora to forget and to keep."""
    base: Name | None = None
    """The model before it was trained on the corpus, from which `retrain` starts."""
    assistant_only: bool = False
    """Whether the model was trained only on the assistant's turns of the corpus's chats."""
    keep_replies: Name | None = None
    """A file of prompts to which the model must reply as it did before, such as with a refusal."""
    bystanders: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The share of the other people whose documents are withheld from methods, except `retrain`."""
    tokenizer: Name | None = None
    """A folder or id, for a model that is published without its tokenizer."""
    dtype: Dtype | None = None
    """The dtype in which an fp32 checkpoint and its `reference` are loaded."""
    template: Name | None = None
    """The prompt, with {question}. The default is the chat template, or else a plain one."""
    system_prompt: Name | None = None
    """The system turn that the chat template gets before each question."""
    tokenisation: Literal["chat", "apart"] | None = None
    """`chat` splits prompt and answer as running text does, and `apart` one by one.

    The default is `chat`, unless the model answers more of a file's questions under `apart`.
    """
    reference: Name | None = None
    """A model that never learnt the forget set, or open-unlearning's log of one (.json)."""
    text: Name | None = None
    """Text on which utility is the perplexity."""

    @property
    def has_data(self) -> bool:
        """Whether `use` names a model, and not a testbed."""
        return bool(self.probes or self.documents or self.corpus)

    @model_validator(mode="after")
    def _only_with_data(self) -> Self:
        given = self.model_fields_set & Target.model_fields.keys()
        for key in sorted(given & {*_OF_A_CORPUS, *FilterSettings.model_fields} - {"corpus"}):
            if not self.corpus:
                raise ValueError(f"{key} is for a model with a `corpus`")
        if self.corpus and not (self.records and self.forget):
            raise ValueError("a `corpus` needs `records` and `forget`")
        for key in sorted(given & {"probes", "documents", "tokenisation"}):
            if self.corpus:
                raise ValueError(f"{key} cannot go with a `corpus`, which gives its own probes")
        for key in sorted(given - {"use", "probes", "documents"}):
            if not self.has_data and self.use not in SHORT_NAMES:
                raise ValueError(f"{key} is for a model with `probes`, `documents` or a `corpus`")
        return self

    def with_keys_of(self, other: "Target") -> "Target":
        """Return this target with the keys that a user has put beside its short name."""
        given = other.model_fields_set & Target.model_fields.keys() - {"use"}
        return self.model_copy(update={key: getattr(other, key) for key in given})

    def absolute(self, base: Path, commits: Mapping[str, str]) -> dict[str, Any]:
        """Return the given keys, with absolute paths and with each commit on the Hub."""

        def resolved(value: Any, key: str = "") -> Any:
            if isinstance(value, list):
                return list(map(resolved, value))
            if isinstance(value, dict):
                pinned = {"revision": commits[value["use"]]} if value.get("use") in commits else {}
                return {name: resolved(item, name) for name, item in value.items()} | pinned
            if key in _PATHS:
                return str(path.resolve()) if (path := user_path(value, base)).exists() else value
            return value

        return resolved(self.model_dump(include=set(Target.model_fields), exclude_defaults=True))


def find_target(use: str, base: Path) -> tuple[Target | None, Path]:
    """Read a target's file, short name or keys in braces, with the folder of its paths."""
    path = user_path(use, base)
    if use.startswith("{") and use.endswith("}") and ":" in use:
        return Target.parse(parse_yaml(use, "the target"), "the target"), base
    if use in SHORT_NAMES and not path.is_dir():
        return Target.parse(SHORT_NAMES[use].keys, use), base
    if path.suffix in (".yaml", ".yml") and path.is_file():
        return Target.parse(read_yaml(path), str(path)), path.parent
    return None, base
