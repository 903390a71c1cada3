"""A mixin with the parameters of a scorer that reads the user's text."""

from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from lacuna import InputError
from lacuna.common.errors import about
from lacuna.common.settings import Name, Settings
from lacuna.data.corpus import TextSource
from lacuna.data.documents import read_passages
from lacuna.data.testbed import MODEL, Testbed
from lacuna.modeling.encoding import Example
from lacuna.modeling.models import context_length, meta_model


class OnText(Settings):
    used_if = dict.fromkeys(["text_config", "text_split", "text_column"], lambda on: on.text)
    used_if |= dict.fromkeys(["passages", "passage_length"], lambda on: on.text)

    text: Name | None = None
    """A text file, a data file or folder, or a data set's id."""
    text_config: Name | None = None
    """The data set's configuration."""
    text_split: Name = "train"
    """The data set's split."""
    text_column: Name = "text"
    """The column that holds the documents."""
    passages: PositiveInt = 256
    """The most passages that are read, from the start."""
    passage_length: Annotated[int, Field(ge=2)] = 128
    """The number of tokens in a passage."""

    def read_text(self, testbed: Testbed) -> tuple[Example, ...]:
        if not self.text:
            return ()
        keys = {"config": self.text_config, "split": self.text_split, "column": self.text_column}
        source = TextSource.model_validate({"use": self.text, **keys})
        file = Path(self.text)
        stamp = file.stat().st_mtime_ns if file.exists() else None
        return _read(source, stamp, testbed, self.passages, self.passage_length)


@lru_cache(maxsize=4)
def _read(
    source: TextSource, _stamp: int | None, testbed: Testbed, count: int, length: int
) -> tuple[Example, ...]:
    if length > (most := context_length(meta_model(testbed.path / MODEL))):
        raise InputError(f"passage_length: the model reads at most {most} tokens")
    encoder = testbed.encoder
    with about("text"):
        read = read_passages(source, Path(), encoder, length, encoder.end_of_text)
        first = islice(read, count)
        if not (passages := tuple(Example.of_text(tokens, encoder.text_start) for tokens in first)):
            raise InputError(f"{source.use}: is shorter than one passage_length ({length} tokens)")
    return passages
