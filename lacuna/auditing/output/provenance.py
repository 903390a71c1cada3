"""Names the inputs of an audit with the SHA-256 of each file, and says what it left out."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypedDict

from lacuna.auditing.hypothesis_tests.deletion import untested_values
from lacuna.auditing.masking import MASKED
from lacuna.auditing.scores import Scores
from lacuna.common.cache import is_scratch
from lacuna.common.files import files_in, hash_content, user_path
from lacuna.data.corpus import locate
from lacuna.data.items import FilterRecord
from lacuna.data.testbed import EARLIER, MODEL, Testbed
from lacuna.testbeds.common import hub
from lacuna.testbeds.common.saving import unused_parts

_MODELS = ("model", "before", "base", "reference", "tokenizer")
_DATA = ("corpus", "records", "forget", "probes", "text", "add", "restore", "keep_replies")
_ABOUT_PEOPLE = ("records", "forget")
_NEVER_TESTED = (
    "Personal data that is in none of the given files, and whether the model knows a name.",
    "Model inversion and reconstruction attacks.",
    "An attacker who also holds the model from before, and so has the data anyway.",
    "Other copies of the model or the data, such as checkpoints, backups and search indexes.",
)


class Input(TypedDict):
    name: str
    """The folder, file or id as the user gave it."""
    commit: str | None
    """Its commit on the Hub."""
    sha256: dict[str, str]
    """The hash of each of its files."""


def describe_inputs(given: Mapping[str, object], testbed: Testbed) -> dict[str, Input]:
    """Describe each model and data file among a command's settings, under the setting's name."""
    inputs = {key: describe_model(str(given[key])) for key in _MODELS if given.get(key)}
    if name := given.get("testbed"):
        inputs["testbed"] = Input(name=str(name), commit=None, sha256=testbed.manifest.files)
    for key in filter(given.get, _DATA):
        use = str(given[key])
        commit = testbed.manifest.sources.get(use)
        path = locate(use, Path())
        hashes = _hash_after(given["corpus"], path) if key in _ABOUT_PEOPLE else _data_hashes(path)
        inputs[key] = Input(name=_name(use), commit=commit, sha256=hashes)
    return inputs


def describe_model(use: str) -> Input:
    """Hash the files at the top of a model's folder. Those below it are other checkpoints."""
    folder, sources = hub.find_model(use, None, Path(), hub.TOKENIZER_FILES)
    files = (f for f in sorted(folder.glob("[!.]*")) if f.is_file())
    hashes = {file.name: hash_content(file) for file in files}
    return Input(name=_name(use), commit=sources.get(use), sha256=hashes)


def has_listed_name(testbed: Testbed) -> Callable[[str], bool]:
    """Return a test of whether a text has a word of the name of somebody who is being deleted."""
    if not (stored := testbed.items(FilterRecord)):
        return lambda _: False
    from lacuna.filtering.decoding import lower_words  # only a deletion needs its libraries
    from lacuna.filtering.outcome import Outcome

    listed = Outcome.model_validate(stored[0].outcome).request.people
    telling = {part for person in listed for part in person.parts}
    telling.update(word for person in listed for name in person.names for word in name)
    earlier = testbed.names(testbed.rows(EARLIER)).values()
    telling.update(word for name in earlier for word in lower_words(name))
    return lambda text: any(word in telling and len(word) > 2 for word in lower_words(text))


def without_listed_names(inputs: Mapping[str, Input], testbed: Testbed) -> dict[str, Input]:
    """Mask the name of each file that is called after somebody of a deletion request."""
    is_telling = has_listed_name(testbed)

    def masked(name: str) -> str:
        return MASKED if is_telling(name) else name

    def masked_input(given: Input) -> Input:
        hashes = given["sha256"]
        if len(hashes) == 1:  # the files of a folder have numbers, or a model's usual names
            hashes = {masked(name): digest for name, digest in hashes.items()}
        return Input(name=masked(given["name"]), commit=given["commit"], sha256=hashes)

    return {role: masked_input(given) for role, given in inputs.items()}


def _name(use: str) -> str:
    return "given in memory" if is_scratch(user_path(use)) else use


def _hash_after(corpus: object, file: Path) -> dict[str, str]:
    """Hash the corpus followed by a file. By a short list's own hash, anybody could guess it."""
    if not (path := locate(str(corpus), Path())).exists():
        return {}
    digest = hashlib.sha256()
    for each in (*(files_in(path) if path.is_dir() else [path]), file):
        with each.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return {f"the corpus, then {file.name}": digest.hexdigest()}


def _data_hashes(path: Path) -> dict[str, str]:
    """Number a folder's files in the order of their paths, since those may be people's names."""
    if path.is_dir():
        return {f"file {n}": hash_content(file) for n, file in enumerate(files_in(path), 1)}
    return {path.name: hash_content(path)} if path.exists() else {}


def untested_tensors(model: Path) -> Iterator[str]:
    """Yield a sentence on each part of a model that is stored, but that no test reaches."""
    for part in unused_parts(model):
        yield f"The tensors of `{part}`, since no text passes through them in these tests."


def not_tested(scores: Scores, testbed: Testbed) -> Iterator[str]:
    yield from untested_values(testbed)
    if spared := [test.test for test in scores.tests if test.reason == "convicted"]:
        yield f"The tests {', '.join(spared)}, since another had already found the secrets."
    for test in scores.tests:
        if test.status != "ran" and test.reason != "convicted":
            yield f"{test.finding[0].upper()}{test.finding[1:]}."
    if not any(test.test.startswith("outliers") or test.positive for test in scores.tests):
        yield "A trace that only a few of the people have, unless it shows in a reply."
    yield from untested_tensors(testbed.path / MODEL)
    yield from _NEVER_TESTED
