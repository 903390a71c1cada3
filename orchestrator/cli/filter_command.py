"""The command `lacuna filter`."""

import json
from collections import deque
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lacuna.common.errors import InputError, about
from lacuna.common.files import atomic, private_files, require_new, user_path
from orchestrator.cli import options
from orchestrator.cli.flags import FlagSource
from orchestrator.progress.console import print_note, printable


@options.target_flags()
def filter_corpus(
    target: dict[str, Any],
    out: Annotated[str, Option(metavar="DIR", help="A new folder for corpus/ and left_out.csv.")],
    show_secrets: options.ShowSecrets = False,
    as_json: options.Json = False,
) -> None:
    """Write a corpus without the documents about some people. It needs no model."""
    from lacuna.filtering.corpus_filter import CorpusFilter
    from lacuna.filtering.earlier import named_requests
    from lacuna.filtering.output_names import CORPUS, LEFT_OUT
    from lacuna.filtering.settings import FilterSettings, with_nested_records

    source, folder = FlagSource("lacuna filter"), user_path(out)
    settings = FilterSettings.parse(with_nested_records(target, source), source)
    with about("--out"):
        require_new(folder, "`lacuna filter`")
        if folder.resolve().is_relative_to(user_path(target["corpus"]).resolve()):
            raise InputError(f"{out}: lies within --corpus, which is never changed")
    with about("--earlier"):
        requests = named_requests(settings.earlier, Path())
    chosen = CorpusFilter(settings, Path(), requests, source.at, print_note)
    for sentence in chosen.selection(names=show_secrets):
        print_note(sentence)
    deque(chosen.decisions(), maxlen=0)
    for sentence in chosen.summary():
        print_note(sentence)
    outcome = chosen.outcome()
    with private_files(), atomic(folder.resolve()) as draft:
        draft.mkdir()
        kept = outcome.copy_corpus(chosen.rows, draft / CORPUS).relative_to(draft)
        outcome.write_left_out(draft / LEFT_OUT, chosen.rows, show_secrets)
    if not as_json:
        print(printable(f"In {out}: {kept}, {LEFT_OUT}"))
        return
    result: dict[str, Any] = {"corpus": str(folder / kept), **outcome.counts.model_dump()}
    print(json.dumps(result | {"people": list(map(chosen.describe, chosen.listed))}, indent=2))
