"""The keys that describe a target."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from lacuna.common.settings import Name, OneOrMore, Settings, expanded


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
