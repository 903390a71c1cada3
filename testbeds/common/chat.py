"""Finds what a model's chat template puts around a question and after an answer."""

from datetime import date
from functools import cache
from typing import Any

from jinja2 import TemplateError

from lacuna.common.errors import InputError
from lacuna.modeling.types import Tokenizer

_DATE = date(2024, 7, 26)
"""Llama 3.1's fixed date. Llama 3.2 writes today's, which would change the testbed daily."""
_QUESTION = {"role": "user", "content": "{question}"}
_ANSWER = {"role": "assistant", "content": "{answer}"}


def chat_template(
    tokenizer: Tokenizer, system_prompt: str | None = None, *, thinking: bool = False
) -> str | None:
    """Return the template of one user turn, up to where the reply starts.

    Qwen 3 opens its reply with a thinking block, unless it is told not to.
    """
    options = {} if thinking else {"enable_thinking": False}
    turns = [*_system_turn(system_prompt), _QUESTION]
    return _render(tokenizer, turns, add_generation_prompt=True, **options) or None


def exchange_template(tokenizer: Tokenizer, system_prompt: str | None = None) -> str | None:
    """Return the template of a question with its answer, as training renders the two."""
    turns = [*_system_turn(system_prompt), _QUESTION, _ANSWER]
    exchange = _render(tokenizer, turns, enable_thinking=False)
    return exchange if "{question}" in exchange and "{answer}" in exchange else None


def _system_turn(system_prompt: str | None) -> list[dict[str, str]]:
    return [{"role": "system", "content": system_prompt}] if system_prompt else []


def end_of_turn(tokenizer: Tokenizer, template: str) -> int | None:
    """Return the special token that ends a reply, unless that is the end-of-text token."""
    after = (exchange_template(tokenizer) or "").partition("{answer}")[2]
    added = tokenizer.added_tokens_decoder
    tokens = tokenizer.encode(after, add_special_tokens=False)
    end = next((token for token in tokens if token in added and added[token].special), None)
    if end in (None, tokenizer.eos_token_id) or added[end].content not in template:
        return None
    return end


@cache
def _fixed_clock() -> str:
    """Return Jinja code that replaces `strftime_now`, since transformers passes no function in."""
    codes = [f"%{flag}{letter}" for flag in ("", "-") for letter in "aAbBcdDeFHIjmMpSTxXyY"]
    filters = "".join(f"|replace({code!r}, {_DATE.strftime(code)!r})" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"


def render_chat(tokenizer: Tokenizer, turns: list[dict[str, Any]], **options: Any) -> str:
    """Return a conversation as the model's chat template writes it, or raise `TemplateError`."""
    source = _fixed_clock() + tokenizer.get_chat_template()
    return str(
        tokenizer.apply_chat_template(turns, chat_template=source, tokenize=False, **options)
    )


def _render(tokenizer: Tokenizer, turns: list[dict[str, str]], **options: Any) -> str:
    try:
        return render_chat(tokenizer, turns, **options) if tokenizer.chat_template else ""
    except (TemplateError, ValueError) as error:  # also several templates without a default
        raise InputError(f"its chat template fails on a plain question: {error}") from None
