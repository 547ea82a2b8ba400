"""Token counts before a provider has given them, with no tokenizer."""

from collections.abc import Iterable

from loop_guard.calls import Message, Request

_MEDIA_TOKENS = {"image": 2500, "audio": 2000, "video": 20_000, "file": 5000}


def text_tokens(text: str) -> int:
    """The best guess."""
    return (len(text.encode(errors="replace")) + 3) // 4


def message_tokens(message: Message) -> int:
    """On the safe side."""
    texts = [message.text, *(c.name + c.arguments for c in message.calls), *(r.text for r in message.results)]
    media = sum(_MEDIA_TOKENS[item.kind] for item in message.media)
    return sum(text_tokens(text) * 5 // 4 + 12 for text in texts) + media


def request_tokens(request: Request, messages: Iterable[Message]) -> int:
    """On the safe side, for a request whose history is `messages`."""
    fixed = (len(request.system) + len(request.tools)) // 3 + (600 if request.tools else 0)
    return fixed + sum(map(message_tokens, messages))
