"""The flags of one call of `lacuna forget`, and what can be checked of them alone."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Source
from lacuna.common.files import user_path
from lacuna.common.parallel import ParallelConfig
from lacuna.filtering.deletion_key import key_file

_MODELS = ("before", "base", "earlier")
_READ = (*_MODELS, "corpus", "records", "forget", "add", "restore", "keep_replies", "text")


@dataclass(frozen=True)
class ForgetRequest:
    inputs: dict[str, Any]
    """The target's flags, with the model to forget from as `before`."""
    out: Path
    command: str | None
    """The user's own training."""
    params: dict[str, Any]
    """Those parameters of `retrain` that flags have set."""
    seed: int
    layout: ParallelConfig
    address: str | None
    show_secrets: bool
    source: Source

    def flag(self, key: str) -> str:
        return self.source.at("model" if key in ("use", "before") else key)

    def path(self, key: str) -> Path:
        return user_path(self.inputs[key]).resolve()

    def check(self) -> None:
        out = self.out.resolve()
        for key in (key for key in _READ if key in self.inputs):
            if out.is_relative_to(self.path(key)):
                cause = f"lies within {self.flag(key)}, which is never changed"
                raise InputError(f"--out: {self.out}: {cause}")
            if self.path(key).is_relative_to(out):
                raise InputError(f"--out: {self.out}: holds {self.flag(key)}; choose a new folder")
        if key_file().resolve().is_relative_to(out):
            raise InputError(f"LACUNA_KEY_FILE: {key_file()}: must not lie within --out")
        if "base" in self.inputs:
            base, model = self.path("base"), self.path("before")
            if re.fullmatch(r"checkpoint-\d+", base.name) and base.parent in (model, model.parent):
                cause = "is a checkpoint of the fine-tuning, and so has seen the people"
                advice = "give the model that it started from"
                raise InputError(f"--base: {self.inputs['base']}: {cause}; {advice}")
        if self.command is not None:
            given = [*self.params, *(["address"] if self.address else [])]
            given += self.layout.model_dump(exclude_defaults=True)
            if flags := [self.flag(key) for key in given if key != "fitted"]:
                cause = "is for the built-in training, and cannot go with --train"
                raise InputError(f"{flags[0]}: {cause}")
