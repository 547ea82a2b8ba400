import pytest
from multidict import CIMultiDict

from proxy.wire.clients import Client, identify

CLAUDE = {"X-Claude-Code-Session-Id": "s", "x-claude-code-request-class": "main"}
CODEX = {"Originator": "codex_exec", "Session-Id": "s", "Thread-Id": "s"}


@pytest.mark.parametrize(
    ("headers", "client"),
    [
        ({"User-Agent": "OpenAI/Python"}, Client()),
        ({"X-Session-Affinity": "s"}, Client("s")),
        ({"User-Agent": "GeminiCLI-tui/0.72.0"}, Client(loop_sign="stream")),
        ({"X-Claude-Code-Session-Id": "s"}, Client("s", loop_sign="tools")),
        (CLAUDE, Client("s")),
        (
            CODEX
            | {"x-codex-parent-thread-id": "s", "x-codex-turn-metadata": '{"agent_name":"/root/reader"}'},
            Client("s", "s", "", "reader", stop_status=400),
        ),
        (
            CLAUDE | {"x-claude-code-agent-id": "a", "x-claude-code-agent-type": "Plan"},
            Client("s", "a", "", "Plan"),
        ),
        (CLAUDE | {"x-claude-code-request-class": "auxiliary"}, Client("s", side=True)),
        (CLAUDE | {"x-claude-code-request-class": "compaction"}, Client("s", compacting=True)),
        (CODEX | {"x-codex-turn-metadata": "{\udcff"}, Client("s", stop_status=400)),
        (CODEX | {"Thread-Id": "t", "x-codex-parent-thread-id": "s"}, Client("s", "t", stop_status=400)),
        (CODEX | {"Thread-Id": "u", "x-codex-parent-thread-id": "t"}, Client("s", "u", "t", stop_status=400)),
        (CODEX | {"x-openai-subagent": "memory_consolidation"}, Client("s", side=True, stop_status=400)),
        (
            CODEX | {"x-codex-turn-metadata": '{"request_kind":"compaction"}'},
            Client("s", compacting=True, stop_status=400),
        ),
    ],
)
def test_identify(headers, client):
    assert identify(CIMultiDict(headers)) == client
