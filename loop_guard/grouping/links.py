"""Links: hashes that a step leaves behind and that the next request of the same agent gives again."""

import re
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from loop_guard.calls import Message, Reply, Request
from loop_guard.hashes import hash63
from loop_guard.history import SYSTEM, USER, History, spoken
from loop_guard.runs import Resume, Tip

_COUNTED_ID = re.compile(r"\D*\d{0,4}")
_RANDOM_PART = re.compile(r"(?<![0-9A-Za-z])(?=[0-9A-Za-z]{10})[A-Za-z]*+\d++[A-Za-z]++\d")
_id_of = attrgetter("id")
_encode = msgspec.msgpack.Encoder().encode


class Asker(NamedTuple):
    project: str
    setting: int
    credential: int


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


def prefix_link(project: str, said: list[bytes]) -> int:
    """A request's messages."""
    return xxh3_64_intdigest(b"".join([project.encode(), b"\0", *said])) >> 1


def exact_link(asker: Asker, prefix: int, reply: int) -> int:
    """Those and their reply, under these instructions and this key."""
    return hash63(f"exact {prefix} {reply} {asker.setting} {asker.credential}")


def window_link(project: str, said: list[bytes], reply: int) -> int:
    """The last message and the reply."""
    return hash63(b"\0".join([project.encode(), reply.to_bytes(8), *said[-1:]]))


def stem_link(asker: Asker, stem: int, reply: int) -> int:
    """The `prefix_link` of all messages but the last, and the reply, under this key."""
    return hash63(f"stem {stem} {reply} {asker.credential}")


def left_by(
    asker: Asker, history: History, reply: Reply, aside: int, media: bool
) -> tuple[tuple[int, ...], bytes]:
    """`ModelSpan.links` and `ModelSpan.resume_state`."""
    request, text, whole = history.request, reply.message.text.strip(), reply_hash(reply.message)
    project, call_ids = asker.project, unique_ids(reply.message)
    ids = dict.fromkeys(filter(None, [*call_ids, *reply.refs, reply.id, request.conversation]))
    loose, sure = [], list(map(id_link, repeat(project), ids))
    if request.kind != "embed" and not request.continues and not request.conversation:
        said = spoken(history.keys[: history.asked_until()])
        loose.append(prefix_link(project, said))
        if not call_ids:
            sure.append(exact_link(asker, loose[0], whole))
            loose.append(window_link(project, said, whole))
            if said and said[-1][0] == USER:
                loose.append(stem_link(asker, prefix_link(project, said[:-1]), whole))
    resume = Resume(len(loose), asker.setting, whole, hash63(text), len(text), aside, media)
    if reply.parts:
        resume.other_passes = sum(sorted(usage.input_tokens for _, usage in reply.parts)[:-1])
    return (*loose, *sure), _encode(resume)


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
