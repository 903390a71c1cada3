"""Runs the user's own training command on the filtered corpus, without a shell."""

import ctypes
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from lacuna.auditing.masking import MASKED
from lacuna.common.errors import InputError, WorkError
from lacuna.common.files import hash_file, user_path
from orchestrator.forgetting.command_text import IsTelling, masked_command, without_credentials
from orchestrator.forgetting.request import ForgetRequest

_PLACEHOLDER = re.compile(r"\{(corpus|out)\}")
_OF_A_SHELL = re.compile(r"&&?|\|\|?|;|\d?>.*|<.*")
_SECONDS_TO_END = 10
_PR_SET_PDEATHSIG = 1
"""Has Linux send the command a signal if this process is killed."""


@dataclass(frozen=True)
class OwnTraining:
    command: str
    words: list[str]
    environment: dict[str, str]
    """The user's own. An audit sets `RANK` and others, which would make a trainer distributed."""

    @classmethod
    def of(cls, request: ForgetRequest) -> "OwnTraining":
        """Split the command as a shell would, and refuse one that cannot be a retraining."""
        command = str(request.command)
        try:
            words = [str(user_path(w)) if w.startswith("~") else w for w in shlex.split(command)]
        except ValueError as error:
            raise InputError(f"--train: cannot be split into words: {error}") from None
        for name, meaning in (("corpus", "the filtered corpus"), ("out", "the new model's folder")):
            if f"{{{name}}}" not in command:
                raise InputError(f"--train: must hold {{{name}}}, which stands for {meaning}")
        for word in words:
            # A placeholder among other words is in a script, as after `bash -c`.
            if _OF_A_SHELL.fullmatch(word) or (_PLACEHOLDER.search(word) and len(word.split()) > 1):
                advice = "put the steps into a script, and give it {corpus} and {out} as arguments"
                raise InputError(f"--train: {word!r}: no shell runs this command; {advice}")
            _refuse_old_inputs(word.rpartition("=")[2], request)
        if not shutil.which(words[0]):
            advice = "; set a variable with `env NAME=VALUE ...`" if "=" in words[0] else ""
            raise InputError(f"--train: {words[0]}: there is no such program{advice}")
        return cls(command, words, dict(os.environ))

    @property
    def record(self) -> dict[str, Any]:
        """The command, with the SHA-256 of each file that it names, such as its script."""
        files = _file_hashes(self.words)
        return {"name": "own training", "command": self.command, "params": {"files": files}}

    def masked_record(self, is_telling: IsTelling, lists: Collection[Path]) -> dict[str, Any]:
        """Return `record` as it may be stored.

        A credential's file gets no hash, and nor do the `lists` of people, since a short file
        could be guessed from it.
        """
        shown = without_credentials(self.words, self.environment)
        numbers = count(1)
        files = {
            f"{MASKED} {next(numbers)}" if is_telling(name) else name: digest
            for name, digest in _file_hashes(shown).items()
            if Path(name).resolve() not in lists
        }
        command = masked_command(shlex.split(self.command), self.environment, is_telling)
        return {"name": "own training", "command": command, "params": {"files": files}}

    def __str__(self) -> str:
        return self.command

    def run(self, corpus: Path, folder: Path) -> Path:
        """Train, and return the model's folder. What the command prints goes to standard error."""
        paths = {"corpus": str(corpus.resolve()), "out": str((out := folder / "model").resolve())}
        out.mkdir(exist_ok=True)
        words = [_PLACEHOLDER.sub(lambda found: paths[found[1]], word) for word in self.words]
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": sys.__stderr__}
        options["preexec_fn"] = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGTERM)
        with subprocess.Popen(
            words, env=self.environment, start_new_session=True, **options
        ) as process:
            try:
                status = process.wait()
            finally:
                _end_group(process)
        if status:
            raise WorkError(f"--train: the command ended with the exit code {status}")
        if not any(out.glob("*")):
            raise WorkError("--train: the command has saved nothing in {out}")
        return out


def _file_hashes(words: Iterable[str]) -> dict[str, str]:
    paths = (Path(word.rpartition("=")[2]) for word in words)
    return {str(path): hash_file(path) for path in paths if os.path.isfile(path)}  # noqa: PTH113 (a word may be too long for a path)


def _refuse_old_inputs(word: str, request: ForgetRequest) -> None:
    causes = {"before": "which holds the people", "corpus": "which is not filtered; use {corpus}"}
    for key, cause in causes.items():
        if word and Path(os.path.realpath(word)).is_relative_to(request.path(key)):
            raise InputError(f"--train: {word}: is or lies in {request.flag(key)}, {cause}")


def _end_group(process: "subprocess.Popen[bytes]") -> None:
    """End the command with all that it has started, such as the ranks of torchrun."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
        os.killpg(process.pid, signal.SIGKILL)
