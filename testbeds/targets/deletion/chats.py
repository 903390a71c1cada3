"""Brings the chats of OpenAI's, ShareGPT's and Alpaca's forms into the one that templates read."""

import json
import re
from typing import Any, NamedTuple

from lacuna.common.errors import InputError

Turn = dict[str, Any]
_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function": "tool"}
_ROLES |= {"function_response": "tool", "function_call": "assistant"}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool")


class Chat(NamedTuple):
    turns: list[Turn]
    tools: list[dict[str, Any]] | None

    @classmethod
    def of(cls, turns: Any, row: dict[str, Any]) -> "Chat":
        """Read some turns with their row's `system` and `tools`."""
        turns = _parsed(turns)
        if not (isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
            raise InputError("expected a list of turns, each with a role and content")
        read = list(map(_turn, turns))
        if row.get("system") and not (read and read[0]["role"] == "system"):
            read.insert(0, {"role": "system", "content": str(row["system"])})
        tools = _parsed(row.get("tools") or row.get("functions")) or None
        if tools and not (isinstance(tools, list) and all(isinstance(t, dict) for t in tools)):
            raise InputError("tools: expected a list of JSON schemas")
        return cls(read, tools and list(map(_as_function, tools)))

    def lost_in(self, text: str) -> str | None:
        """Name a part of the chat that a template has not written into `text`."""
        tools = [tool["function"].get("name", "") for tool in self.tools or ()]
        calls = [c["function"]["name"] for turn in self.turns for c in turn.get("tool_calls", ())]
        if any(name not in text for name in tools):
            return "the tools"
        if any(text.count(name) < tools.count(name) + calls.count(name) for name in calls):
            return "a tool call"
        for turn in self.turns:
            # A template may drop a past turn's reasoning, and write a tool's result as JSON.
            words = re.findall("[A-Za-z0-9]+", turn["content"].rpartition("</think>")[2])
            if max(words, key=len, default="") not in text:
                return f"a turn of the role {turn['role']}"
        return None


def alpaca_turns(row: dict[str, Any]) -> list[Turn]:
    """Follow LLaMA-Factory, in which the instruction and the input are two lines of one turn."""
    question = "\n".join(str(row[key]) for key in ("instruction", "input") if row.get(key))
    history = _parsed(row.get("history")) or []
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise InputError("history: expected pairs of an instruction and its reply")
    return [
        {"role": role, "content": text}
        for pair in (*history, (question, row["output"]))
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _parsed(value: Any) -> Any:
    """Return the value in a JSON string, as which tables and OpenAI's format keep nested ones."""
    try:
        return json.loads(value) if isinstance(value, str) and value.strip() else value
    except ValueError:
        return value


def _as_function(item: dict[str, Any]) -> dict[str, Any]:
    is_wrapped = isinstance(item.get("function"), dict)
    return item if is_wrapped else {"type": "function", "function": item}


def _turn(stored: Turn) -> Turn:
    """Return a turn with `role` and `content`, which ShareGPT calls `from` and `value`."""
    turn = {key: value for key, value in stored.items() if value is not None}
    role, content = turn.pop("from", turn.get("role")), turn.pop("value", turn.get("content"))
    calls = _parsed(turn.pop("tool_calls", None) or turn.pop("function_call", None))
    if role == "function_call":
        calls, content = _parsed(content), ""
    if not isinstance(role, str) or (content is None and not calls):
        raise InputError("a turn needs `role` and `content`, or `from` and `value`")
    if (role := _ROLES.get(role, role)) not in _KNOWN_ROLES:
        raise InputError(f"a turn has the role {role!r}, which trainers read in different ways")
    if turn.get("weight") == 0:
        raise InputError("a turn has a weight of its own")
    if isinstance(content, list):  # OpenAI's format may cut a turn into parts
        if not all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            raise InputError("a turn holds more than text, such as an image")
        content = "".join(part["text"] for part in content)
    turn |= {"role": role, "content": str(content or "")}
    if calls:
        turn["tool_calls"] = list(map(_call, calls if isinstance(calls, list) else [calls]))
    return turn


def _call(stored: Any) -> dict[str, Any]:
    call = _as_function(stored) if isinstance(stored, dict) else None
    if not (call and isinstance(call["function"].get("name"), str)):
        raise InputError("a tool call needs a `name` and `arguments`")
    arguments = _parsed(call["function"].get("arguments")) or {}
    return call | {"function": call["function"] | {"arguments": arguments}}
