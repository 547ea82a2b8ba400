"""Actions that an agent writes as text, and whether the next user message is their result.

A reply that shows code to a person looks just like an action, so `find_actions` only proposes.
`confirms` decides, once the next message is there.
"""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from loop_guard.calls import ToolCall

QUICK_S = 2.0
"""Nobody reads a reply and answers it in less."""
_OPENING_CHARS = 200

_SHELLS = frozenset({"bash", "sh", "shell", "zsh", "console", "powershell", "mswea_bash_command"})
_LANGUAGES = {"": "code", "py": "python", "python": "python", "tool_code": "python", "sql": "sql"}
_FENCE = re.compile(r"```([\w+-]*)(.*)")

_REACT = re.compile(r"^Action ?\d*: *([\w.-]{1,64})(?:\s+Action ?\d* Input:|(?=[\[(]))", re.MULTILINE)
_NAME_KEYS = ("name", "action", "tool", "tool_name")
_ARGUMENT_KEYS = ("arguments", "action_input", "args", "parameters", "tool_input")
_NAME = re.compile(r"[\w.-]{1,64}")
_LITERAL_CHARS = 100_000
_NAMED_TAG = re.compile(r"""<(function|invoke)(?:=| name=")([\w.-]{1,64})"?>""")
# Tools are named in snake case, which no HTML element is.
_TOOL_TAG = re.compile(r"^<([a-z]+(?:_[a-z]+){1,5}|code|execute)>", re.MULTILINE)
_NOT_TOOLS = ("think", "thought", "reason", "answer", "completion", "question", "respon", "summary")

_RESULT_MARKER = re.compile(
    r"""\s*(?:
          observation\b[ \d]*: | call\ id: | execution\ (?:result|logs) | (?:exit|return)\ ?code\b
        | (?:tool|command|code)\ (?:output|result|response)s?:
        | <(?:returncode|output|observation|result|tool_(?:response|result|output)|function_results)>
        | \[\w+[^\n]{0,300}\]\ result:
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_SPEECH = re.compile(
    r"""(?:[^\W\d_]+[ ,.!'\u2019]+){0,12}?(?:
        (?:thanks?|thx|please|sorry|still|again|i|my|me|we|you|it|that|this|why|how|what|now|great|nice
          |perfect|hmm+|nope|yes|works|worked|(?:does|did)(?:\ not|n.?t)\ work|continue|stop|try)(?![\w:/=-])
        | [^\W\d_]*[?\uff1f]
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def find_actions(reply_text: str) -> tuple[ToolCall, ...]:
    """What the reply asks to have run, if an agent is reading it."""
    for calls, fenced in _by_notation(reply_text):
        if calls and fenced:
            # The last shell block, or else the last block that can be run: earlier ones illustrate.
            return (next((call for call in reversed(calls) if call.name == "bash"), calls[-1]),)
        if calls:
            return calls
    return ()


def possible_actions(reply_text: str, code_too: bool = True) -> Iterator[ToolCall]:
    """All that some agent might run. Agents differ on which block or notation counts."""
    return (call for calls, _ in _by_notation(reply_text, code_too) for call in calls)


def confirms(
    reply_text: str, next_text: str, gap_s: float, known_text_agent: bool, offers_tools: bool
) -> bool:
    """Whether the user message that came `gap_s` after a reply with actions is their result.

    In doubt it is a person: that lifts a stop, where the other mistake could cause one.
    """
    if offers_tools and not known_text_agent:
        return False
    if not next_text or _RESULT_MARKER.match(next_text):
        return True
    # A command's output ends its last line; chat clients trim what a person types.
    printed = next_text.endswith("\n")
    if not printed and _SPEECH.match(next_text[:_OPENING_CHARS]):
        return False
    return known_text_agent or gap_s < QUICK_S or (printed and reply_text.lstrip().startswith("```"))


def _by_notation(text: str, code_too: bool = True) -> Iterator[tuple[tuple[ToolCall, ...], bool]]:
    """The calls in each notation, the surest first, and whether they are code fences."""
    if "Calling tools:" in text and (call := _in_json(text.partition("Calling tools:")[2])):
        yield (call,), False
    if "<" in text:
        yield tuple(_in_tags(text)), False
    if "Action" in text and (call := _in_react(text)):
        yield (call,), False
    if "```" in text:
        blocks = (block for block in _fenced(text) if code_too or block[0] == "json")
        yield tuple(call for language, code in blocks if (call := _in_block(language, code))), True


def _in_json(text: str) -> ToolCall | None:
    """The call that the text's outermost braces hold."""
    match _literal(text[text.find("{") : text.rfind("}") + 1]):
        case {"function": dict(fields)} | [{"function": dict(fields)}, *_] | dict(fields):
            name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
            arguments = next((fields[key] for key in _ARGUMENT_KEYS if key in fields), None)
            if isinstance(name, str) and _NAME.fullmatch(name) and arguments is not None:
                spelt = arguments if isinstance(arguments, str) else _spelt(arguments)
                return ToolCall(name, spelt.encode(errors="replace").decode())
    return None


def _literal(text: str) -> object:
    """JSON, or Python's spelling of it, which is what smolagents writes."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text) if len(text) <= _LITERAL_CHARS else None
    return None


def _spelt(arguments: object) -> str:
    return json.dumps(arguments, ensure_ascii=False, skipkeys=True, default=repr)


def _in_tags(text: str) -> Iterator[ToolCall]:
    named = bool(_NAMED_TAG.search(text))
    pattern, position = _NAMED_TAG if named else _TOOL_TAG, 0
    first = pattern.search(text)
    if first is None or text.count("```", 0, first.start()) % 2:
        return  # Markup inside a fence is part of the code.
    while found := pattern.search(text, position):
        # The closing tag is often the stop sequence, and so is missing.
        end = text.find(f"</{found[1]}>", found.end())
        position = len(text) if end < 0 else end
        name, body = found[2 if named else 1], text[found.end() : position].strip()
        if name in ("tool_call", "tool_use", "function_call") and (call := _in_json(body)):
            yield call
        elif name == "code":
            yield ToolCall("python", body)
        elif named or not any(word in name for word in _NOT_TOOLS):
            yield ToolCall(name, body)


def _in_react(text: str) -> ToolCall | None:
    if found := _REACT.search(text):
        return ToolCall(found[1], text[found.end() :].partition("\nObservation")[0].strip())
    return _in_json(text.partition("Action:")[2])


def _in_block(language: str, code: str) -> ToolCall | None:
    if language == "json":
        return _in_json(code)
    name = "bash" if language in _SHELLS else _LANGUAGES.get(language)
    return ToolCall(name, code) if name else None


def _fenced(text: str) -> Iterator[tuple[str, str]]:
    """Language and code of each outermost block. A command that writes Markdown has blocks inside."""
    depth, language, start = 0, "", 0
    for fence in _FENCE.finditer(text):
        opens = not fence[2].strip() and bool(fence[1] or not depth)
        if opens:
            if not depth:
                language, start = fence[1].lower(), fence.end()
            depth += 1
        elif depth and not fence[1]:
            depth -= 1
            if not depth:
                yield language, text[start : fence.start()].strip()
    # The closing fence can be the stop sequence.
    if depth:
        yield language, text[start:].strip()
