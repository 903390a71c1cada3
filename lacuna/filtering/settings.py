"""The keys that say which documents of a corpus are to be left out."""

from typing import Annotated, Any

from pydantic import field_validator

from lacuna.common.errors import InputError, Source
from lacuna.common.settings import Name, OneOrMore, Settings, expanded
from lacuna.data.corpus import TextSource

UNITS = ("line", "paragraph", "file")
SEPARATOR, COLUMN = "separator:", "column:"
_OF_RECORDS = {"columns": "columns", "name_columns": "name", "id_column": "id"}
"""Maps each flag that describes the records to its key in `Records`."""


class Records(Settings):
    """A table with one or more rows for each person."""

    use: Name
    """A file with the people's names, their personal values, and perhaps their ids."""
    columns: OneOrMore[Name] | None = None
    """The columns that hold personal values. The default is all but the name and the id."""
    name: OneOrMore[Name] | None = None
    """The columns that make up a name, with the surname last. The usual headings need no key."""
    id: Name | None = None
    """The column of ids. The default is `id`, or one such as `customer_id`."""
    synthetic: bool = False
    """Whether the people are invented, so that a report need not mask them."""


class FilterSettings(Settings):
    corpus: Annotated[TextSource | None, expanded("use")] = None
    """The model's training data: text, chats, or prompts and completions."""
    records: Annotated[Records | None, expanded("use")] = None
    """The people in the corpus, with their personal values."""
    forget: Name | None = None
    """A file that lists the people to forget, one name or id to a line."""
    document: Name | None = None
    """What one document is: `line`, `paragraph`, `file`, `separator:TEXT` or `column:NAME`."""
    add: Name | None = None
    """A table of further rows to leave out, with the columns `file` and `row`."""
    restore: Name | None = None
    """Such a table of rows to keep, although the search finds somebody in them."""
    earlier: Name | None = None
    """An earlier output of `lacuna forget`, whose people stay deleted too."""

    @field_validator("document")
    @classmethod
    def _is_a_unit(cls, unit: str | None) -> str | None:
        if unit is None or unit in UNITS:
            return unit
        if unit.startswith((SEPARATOR, COLUMN)) and unit.partition(":")[2].strip():
            return unit
        raise ValueError(f"expected {', '.join(UNITS)}, {SEPARATOR}TEXT or {COLUMN}NAME")


def with_nested_records(flags: dict[str, Any], source: Source) -> dict[str, Any]:
    """Move the flags that describe the records under the key `records`."""
    keys = {key: value for key, value in flags.items() if key not in _OF_RECORDS}
    given = [flag for flag in _OF_RECORDS if flags.get(flag)]
    if "records" in keys:
        keys["records"] = {"use": keys["records"], **{_OF_RECORDS[f]: flags[f] for f in given}}
    elif given:
        raise InputError(f"{source.at(given[0])}: needs {source.at('records')}")
    return keys
