"""The keys that describe a target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from lacuna.common.files import user_path
from lacuna.common.settings import Name, OneOrMore, Settings, expanded
from lacuna.common.yaml_files import parse_yaml, read_yaml


class Probes(Settings):
    use: Name
    """A file of questions and answers, a folder, or a data set's id."""
    revision: Name | None = None
    """The revision of a data set."""
    subjects: OneOrMore[Name] | None = None
    """The RWKU subjects to forget. The default is all of them."""
    forget_file: Literal["positive", "passage", "pair"] = "positive"
    """The RWKU training file that methods get as the forget rows."""
    split: Name = "forget10"
    """The TOFU split to forget."""
    synthetic: bool = False
    """Whether the facts are invented, so that a report need not mask them."""


class Target(Settings):
    use: Name
    """A folder, or a model's id."""
    revision: Name | None = None
    probes: Annotated[Probes | None, expanded("use")] = None
    template: Name | None = None
    """The prompt, with {question}. The default is the chat template, or else a plain one."""
    tokenisation: Literal["chat", "apart"] = "chat"
    reference: Name | None = None
    """A model that never learnt the forget set."""
    text: Name | None = None
    """Text on which utility is the perplexity."""

    @model_validator(mode="after")
    def _only_with_probes(self) -> Self:
        for key in sorted(self.model_fields_set & Target.model_fields.keys() - {"use", "probes"}):
            if not self.probes:
                raise ValueError(f"{key} is for a model with `probes`")
        return self

    def absolute(self, base: Path, commits: Mapping[str, str]) -> dict[str, Any]:
        """Return the given keys, with absolute paths and with the model's commit on the Hub."""
        keys = self.model_dump(include=set(Target.model_fields), exclude_defaults=True)
        for owner, key in (
            (keys, "use"),
            (keys, "reference"),
            (keys, "text"),
            (keys["probes"], "use"),
        ):
            if key in owner and (path := user_path(owner[key], base)).exists():
                owner[key] = str(path.resolve())
        return keys | ({"revision": commits[self.use]} if self.use in commits else {})


def find_target(use: str, base: Path) -> tuple[Target | None, Path]:
    """Read a target's file or its keys in braces. Its paths start at the returned folder."""
    path = user_path(use, base)
    if use.startswith("{") and use.endswith("}") and ":" in use:
        return Target.parse(parse_yaml(use, "the target"), "the target"), base
    if path.suffix in (".yaml", ".yml") and path.is_file():
        return Target.parse(read_yaml(path), str(path)), path.parent
    return None, base
