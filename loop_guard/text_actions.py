"""Actions that an agent writes as text, and whether the next user message is their result.

A reply that shows code to a person looks just like an action, so `find_actions` only proposes.
`confirms` decides, once the next message is there.
"""

import re
from collections.abc import Iterator

from loop_guard.calls import ToolCall

QUICK_S = 2.0
"""Nobody reads a reply and answers it in less."""
_SHORT_CHARS = 200

_SHELLS = frozenset({"bash", "sh", "shell", "zsh", "console", "powershell", "mswea_bash_command"})
_LANGUAGES = {"": "code", "py": "python", "python": "python", "tool_code": "python", "sql": "sql"}
_FENCE = re.compile(r"```([\w+-]*)[ \t]*\r?\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)

_REACT = re.compile(r"^Action ?\d*: *([\w.-]{1,64})(?:\s+Action ?\d* Input:|(?=[\[(]))", re.MULTILINE)
_NAME_IN_JSON = re.compile(r"""["'](?:name|action|tool|tool_name)["']: ?["']([\w.-]{1,64})["']""")
_ARGUMENTS_IN_JSON = re.compile(r"""["'](?:arguments|action_input|args|parameters|tool_input)["']: ?""")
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
    if "Calling tools:" in reply_text and (call := _in_json(reply_text.partition("Calling tools:")[2])):
        return (call,)
    if "<" in reply_text and (calls := tuple(_in_tags(reply_text))):
        return calls
    if "Action" in reply_text and (call := _in_react(reply_text)):
        return (call,)
    if "```" in reply_text and (call := _in_fence(reply_text)):
        return (call,)
    return ()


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
    quick = gap_s < QUICK_S
    # A command's output ends its last line; chat clients trim what a person types.
    printed = next_text.endswith("\n")
    if not printed and _SPEECH.match(next_text[:_SHORT_CHARS]):
        # Frameworks write prose too, to correct a malformed action, but at length and at once.
        return known_text_agent and quick and len(next_text) > _SHORT_CHARS
    return known_text_agent or quick or (printed and reply_text.lstrip().startswith("```"))


def _in_json(text: str) -> ToolCall | None:
    name, arguments = _NAME_IN_JSON.search(text), _ARGUMENTS_IN_JSON.search(text)
    if not name or not arguments or name[1].lower().replace(" ", "_") == "final_answer":
        return None
    return ToolCall(name[1], text[arguments.end() :].strip())


def _in_tags(text: str) -> Iterator[ToolCall]:
    named = bool(_NAMED_TAG.search(text))
    pattern, position = _NAMED_TAG if named else _TOOL_TAG, 0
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


def _in_fence(text: str) -> ToolCall | None:
    """The last shell block, or else the last block that can be run: earlier ones illustrate."""
    shell = other = None
    for found in _FENCE.finditer(text):
        language, code = found[1].lower(), found[2].strip()
        if language in _SHELLS:
            shell = ToolCall("bash", code)
        elif language in _LANGUAGES:
            other = ToolCall(_LANGUAGES[language], code)
        elif language == "json":
            other = _in_json(code) or other
    return shell or other
