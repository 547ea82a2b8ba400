"""Links: hashes that a step leaves behind and that the next request of the same agent gives again."""

import re
from itertools import repeat
from operator import attrgetter

import msgspec
from xxhash import xxh3_64_intdigest

from loop_guard.calls import Message, Reply, Request
from loop_guard.hashes import hash63
from loop_guard.history import SYSTEM, History, spoken
from loop_guard.runs import Resume, Tip

_COUNTED_ID = re.compile(r"\D*\d{0,4}")
_RANDOM_PART = re.compile(r"(?<![0-9A-Za-z])(?=[0-9A-Za-z]{10})[A-Za-z]*+\d++[A-Za-z]++\d")
_id_of = attrgetter("id")
_encode = msgspec.msgpack.Encoder().encode


def is_unique(call_id: str) -> bool:
    """Some servers number their calls (`call_0`, `functions.search:1`), and every run has the same ones."""
    name = call_id.rstrip("0123456789")
    if 0 < len(call_id) - len(name) <= 6 and not name[-1:].isalnum():
        return bool(_RANDOM_PART.search(name)) and not name.startswith("functions.")
    return len(call_id) >= 20 or (len(call_id) >= 9 and not _COUNTED_ID.fullmatch(call_id)) or _mixed(call_id)


def unique_ids(reply: Message) -> list[str]:
    return list(filter(is_unique, map(_id_of, reply.calls)))


def _mixed(call_id: str) -> bool:
    """Mistral's ids are nine random letters and digits."""
    return len(call_id) == 9 and call_id.isalnum() and not (call_id.islower() or call_id.isupper())


def id_link(project: str, an_id: str) -> int:
    return xxh3_64_intdigest(f"{project}\0id\0{an_id}".encode()) >> 1


def task_link(project: str, text: str) -> int:
    """A tool call's argument, which may come back as a sub-agent's first message."""
    return hash63(f"{project}\0task\0{text.strip()}")


def retry_link(project: str, request: Request, credential: int) -> int:
    return hash63(f"{project}\0retry\0{credential}\0{request.model}\0{hash63(request.body)}")


def setting(history: History, system_key: bytes) -> int:
    first = history.keys[0] if history.keys else b"?"
    return hash63(system_key + first if first[0] == SYSTEM else system_key)


def reply_hash(reply: Message) -> int:
    """Without ids and spacing: clients invent the one and change the other."""
    text = [reply.text.strip()]
    for call in reply.calls:
        text += call.name, call.arguments.replace(" ", "")
    return hash63("\0".join(text))


def prefix_link(project: str, asked: list[bytes]) -> int:
    return xxh3_64_intdigest(b"".join([project.encode(), b"\0", *spoken(asked)])) >> 1


def history_links(project: str, asked: list[bytes], reply: int) -> tuple[int, int, int]:
    """For a request's messages: alone, with the reply, and only the last of them with the reply."""
    prefix, answer = prefix_link(project, asked), reply.to_bytes(8)
    last = b"\0".join([project.encode(), answer, *spoken(asked)[-1:]])
    return prefix, hash63(prefix.to_bytes(8) + answer), hash63(last)


def left_by(
    project: str, history: History, reply: Reply, setting: int, aside: int, media: bool
) -> tuple[tuple[int, ...], bytes]:
    """`ModelSpan.links` and `ModelSpan.resume_state`."""
    request, text, whole = history.request, reply.message.text.strip(), reply_hash(reply.message)
    call_ids = unique_ids(reply.message)
    by_history: tuple[int, ...] = ()
    if request.kind != "embed" and not request.continues and not request.conversation:
        asked = history.keys[: history.asked_until()]
        by_history = (prefix_link(project, asked),) if call_ids else history_links(project, asked, whole)
    ids = dict.fromkeys(filter(None, [*call_ids, *reply.refs, reply.id, request.conversation]))
    by_id = map(id_link, repeat(project), ids)
    resume = Resume(len(by_history), setting, whole, hash63(text), len(text), aside, media)
    return (*by_history, *by_id), _encode(resume)


def echoes(echo: Message, tip: Tip) -> bool:
    """Whether a client made this message out of the tip's reply, though it is not the same."""
    resume, calls, text = tip.resume, tip.span.calls, echo.text.strip()
    if calls and not echo.calls:  # flattened to text
        return all((call.call_id or call.name) in text for call in calls)
    if [call.name for call in calls] != [call.name for call in echo.calls]:
        return False
    if calls:
        return all(mine.call_id in ("", theirs.id) for mine, theirs in zip(calls, echo.calls, strict=True))
    size = resume.reply_chars
    if size >= 16 and resume.reply_text in (hash63(text[:size]), hash63(text[-size:])):
        return True  # with something put after or before it
    return len(text) >= 16 and tip.reply is not None and text in tip.reply.text  # with its thinking removed
