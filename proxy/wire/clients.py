"""What a client's own headers say about a call."""

from collections.abc import Mapping

from msgspec import Struct

from loop_guard.grouping.search import LoopSign
from proxy.wire.jsontext import load
from proxy.wire.values import mapping, string


class Client(Struct, frozen=True, gc=False):
    session: str = ""
    agent: str = ""
    """Empty for the main agent."""
    parent_agent: str = ""
    """Empty when the parent is the main agent, or is not named."""
    agent_name: str = ""
    side: bool = False
    """An errand of the client's own, such as a title, and no part of the agent's loop."""
    compacting: bool = False
    stop_status: int = 403
    """The status after which this client does not try again."""
    loop_sign: LoopSign = ""


_UNKNOWN = Client()
_GEMINI_CLI = Client(loop_sign="stream")
_CODEX_ERRANDS = ("memory_consolidation", "guardian")


def identify(headers: Mapping[str, str]) -> Client:
    """`headers` must look names up without regard to case, or have them in lower case."""
    if session := headers.get("x-claude-code-session-id"):
        return _claude_code(session, headers)
    if headers.get("originator", "").lower().startswith("codex") or "x-codex-turn-metadata" in headers:
        return _codex(headers)
    if headers.get("user-agent", "").startswith("GeminiCLI"):
        return _GEMINI_CLI
    session = headers.get("x-session-id") or headers.get("x-session-affinity") or headers.get("session-id")
    return Client(session) if session else _UNKNOWN


def _claude_code(session: str, headers: Mapping[str, str]) -> Client:
    agent, purpose = headers.get("x-claude-code-agent-id", ""), headers.get("x-claude-code-request-class", "")
    return Client(
        session=session,
        agent=agent,
        parent_agent=headers.get("x-claude-code-parent-agent-id", ""),
        agent_name=headers.get("x-claude-code-agent-type", "") if agent else "",
        side=purpose == "auxiliary",
        compacting=purpose == "compaction" or "x-claude-code-compaction" in headers,
        loop_sign="" if purpose else "tools",
    )


def _codex(headers: Mapping[str, str]) -> Client:
    """The main thread has the session's id."""
    session, thread = headers.get("session-id") or headers.get("session_id", ""), headers.get("thread-id", "")
    parent, role = headers.get("x-codex-parent-thread-id", ""), headers.get("x-openai-subagent", "")
    metadata = headers.get("x-codex-turn-metadata", "")
    details = mapping(load(metadata.encode(errors="replace"))) if metadata else {}
    purpose = string(details.get("request_kind"))
    return Client(
        session=session or parent or thread,
        agent=thread if parent else "",
        parent_agent="" if parent == session else parent,
        agent_name=(string(details.get("agent_name")).rpartition("/")[2] or role) if parent else "",
        side=role in _CODEX_ERRANDS or purpose in ("prewarm", "memory"),
        compacting=role == "compact" or purpose == "compaction",
        stop_status=400,
    )
