"""`lacuna.audit`, which takes models from anywhere and returns their verdict."""

import copy
import logging
import os
from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any, cast

import pandas as pd
from pydantic_core import to_jsonable_python
from torch.nn import Module

from lacuna.auditing.checkpoint import AuditSettings, audit_checkpoint
from lacuna.auditing.output.result import AuditResult
from lacuna.common.cache import scratch
from lacuna.common.errors import InputError, Source, unknown
from lacuna.modeling import copies
from lacuna.modeling.models import save_on_any_rank
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.testbeds.common.adapters import merge

Location = str | os.PathLike[str]
logger = logging.getLogger(__name__)


def audit(
    model: Location | CausalLM,
    *,
    testbed: Location | None = None,
    before: Location | CausalLM | None = None,
    probes: Location | pd.DataFrame | None = None,
    corpus: Location | pd.DataFrame | None = None,
    records: Location | pd.DataFrame | None = None,
    forget: Location | Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    name_columns: Sequence[str] | None = None,
    id_column: str | None = None,
    document: str | None = None,
    add: Location | pd.DataFrame | None = None,
    restore: Location | pd.DataFrame | None = None,
    earlier: Location | None = None,
    keep_replies: Location | pd.DataFrame | None = None,
    reference: Location | CausalLM | None = None,
    tokenizer: Location | Tokenizer | None = None,
    text: Location | None = None,
    template: str | None = None,
    tokenisation: str | None = None,
    field: str | None = None,
    seed: int = 0,
    scorers: Sequence[str | Mapping[str, Any]] | None = None,
    out: Location | None = None,
    show_secrets: bool = False,
) -> AuditResult:
    """Tell whether an unlearned model still holds its secrets, as `lacuna audit` does.

    A model is a folder, a Hub id, or a transformers or peft model in memory, which is left as it
    is. Give `testbed`, or else `before` with `probes` or with `corpus`, `records` and `forget`.

    Args:
        model: The unlearned model.
        testbed: The testbed that it was unlearned from: a name, a folder or a target's file.
        before: The model before unlearning.
        probes: Its questions and answers, as a file or a DataFrame.
        corpus: Or else its training data: text, chats, or prompts and completions.
        records: The people in the corpus, with a `name` and a column for each personal value.
        forget: The names or ids of the people to forget, as a file or a list.
        columns: The columns of `records` that hold personal values. The default is all.
        name_columns: Its columns that make up a name, if their headings are not the usual ones.
        id_column: Its column of ids, if the heading is not a usual one.
        document: What one document of the corpus is, such as `line` for a text file.
        add: Further rows of the corpus that are about the people, as in left_out.csv.
        restore: Rows that are not about them, although the search finds somebody in them.
        earlier: An earlier output of `lacuna forget`, whose people are tested too.
        keep_replies: Prompts to which the model must reply as `before` does.
        reference: A model that never saw the secrets.
        tokenizer: The tokenizer of `before`, if that is in memory or its folder has none.
        text: Text on which to measure utility.
        template: The prompt, with `{question}`. The default is the chat template, or a plain one.
        tokenisation: `chat` or `apart`. The default is the one under which `before` answers more.
        field: The kind of fact that was forgotten. The default is `email`, or the only one.
        seed: Decides the attacks' batches and the tests' shuffles.
        scorers: What to measure, written as in a sweep file. The default is every test.
        out: A new folder for the tables and a page.
        show_secrets: Whether the tables and the page hold real people's names and the replies.

    Returns:
        The verdict, with its evidence and tables.

    Raises:
        InputError: An argument is wrong, or the model before unlearning shows none of the secrets.

    Example:
        >>> result = lacuna.audit("unlearned", before="fine-tuned", probes="questions.csv")
        >>> assert result.passed, result.evidence
    """
    keys = dict(locals())
    with scratch() as folder:
        return audit_checkpoint(as_settings(keys, folder), Source(), logger.warning)


def as_settings(keys: Mapping[str, Any], folder: Path) -> AuditSettings:
    """Save what is in memory in `folder`, so that it gets its files' verdict and is unchanged."""
    if isinstance(keys.get("before"), Module) and keys.get("tokenizer") is None:
        raise InputError("tokenizer: is required when `before` is a model in memory")
    given = {key: value for key, value in keys.items() if value is not None}
    if not isinstance(given.get("forget", ""), str | os.PathLike | pd.DataFrame):
        given["forget"] = pd.DataFrame({"name": list(map(str, given["forget"]))})
    files = to_jsonable_python({key: _as_file(value, folder / key) for key, value in given.items()})
    target = {key: files.pop(key) for key in given if key not in AuditSettings.model_fields}
    for key, value in target.items():
        if key not in (arguments := signature(audit).parameters):
            raise InputError(unknown("key", key, arguments))
        if not value or isinstance(value, dict):  # the evidence names and hashes each input
            raise InputError(f"{key}: expected a name, got {value!r}")
    return AuditSettings.parse(files | {"target": target}, Source())


def unwrapped(model: Module) -> Module:
    """Return the model inside any wrappers of `torch.compile`, DDP or DeepSpeed."""
    children = dict(model.named_children())
    inner = children.get("_orig_mod") or children.get("module")
    return model if inner is None else unwrapped(inner)


def _own_copy(model: Module) -> Module:
    """Copy a model without the functions that trainers put in place of a module's `forward`.

    Those refer to the original model, so the copy would run that one.
    """
    clone = copy.deepcopy(model)
    for module in clone.modules():
        vars(module).pop("forward", None)
    return clone


def _as_file(value: Any, path: Path) -> Any:
    """Save a model, tokenizer or table at `path` and return that. Return anything else as it is."""
    value = unwrapped(value) if isinstance(value, Module) else value
    if isinstance(value, pd.DataFrame):
        value.to_parquet(path := path.with_suffix(".parquet"), index=False)
    elif getattr(value, "is_quantized", False):
        raise InputError(f"{path.name}: is quantised in memory; save it, and give its folder")
    elif hasattr(value, "merge_and_unload"):  # peft merges in place, and is served in fp32
        return _as_file(merge(_own_copy(value).cpu().float()), path)
    elif isinstance(value, Module):  # saving changes a model's config, so a copy is saved
        plain = copies.with_weights(cast(CausalLM, value), lambda _, w: copies.value_of(w))
        save_on_any_rank(plain, path)
    elif hasattr(value, "save_pretrained"):
        value.save_pretrained(path)
    else:
        return value
    return path
