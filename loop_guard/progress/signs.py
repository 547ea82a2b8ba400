"""What a result says of itself, read from its two edges: that it failed, is not ready, or is done.

One pass finds the edges' telling words. A look-up among them comes before each pattern,
so most results meet none.
"""

import re
import string

from ahocorasick_rs import BytesAhoCorasick, Implementation

from loop_guard.progress.volatile import EDGE_BYTES, TIMING_WORDS

SHORT_BYTES = 2 * EDGE_BYTES

_LETTERS = bytes(ord(chr(b).lower()) if chr(b) in string.ascii_letters else ord(" ") for b in range(256))
_ESC, _BACKSLASH = b"\x1b\\"
_COLOUR = re.compile(rb"(?:\x1b|\\\\{0,3}(?:u001b|x1b))\[[\d;]*m")
_ESCAPES = [(b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"), (b'\\"', b'"'), (b"\\'", b"'")]

_EXIT_WORDS = frozenset(b"returncode exit exitcode exited".split())
_EXIT_CODE = re.compile(
    rb"""(?:^\W{0,2}|[{,]\ ?["']|\[|^(?:process|command)\ (?:\w+\ ){0,2})
    (?:return_?code|exit[\ _]?(?:code|status)|exited\ with\ (?:exit\ )?(?:code|status))
    ["':>=\ ]{1,4}(-?\d+)""",
    re.VERBOSE | re.MULTILINE,
)
_NO_OUTPUT = re.compile(rb"""(?:<output>\s*</output>|output["']?:[\s"'}]*)\Z""")

# What follows a label that has nothing to report, as JSON, XML and several languages print it.
_NOTHING = rb"""(?:
      ["']?\ ?(?:=>|[:=>])\s*+(?:
          (?:null|none|false|0)\b | (?:<?nil>?|undefined)(?!\ ?\w) | "(?:none|0)?" | '(?:none|0)?'
        | \[\s*+\] | \{\s*+(?:["'](?:count|total)["']:\ ?0\s*+)?\} | (?:set)?\(\)
    ) | \ 0$
)"""

_OPENS_WITH_FAILURE = re.compile(
    rb"""\s*(?:observation:\s*|<tool_use_error>)?(?:
          (?:[\w.]{0,60}(?:error|exception)|fatal|failed|failure|panic)(?!:\ *+(?:none|0)(?:,|$))
          (?:\ ?[:!\[(]|\ \d{3}\b|\s*\Z)
        | (?<=<tool_use_error>)
        | error\ (?:executing|calling|running|while|when|occurred|in\ )
        | an\ (?:unexpected\ )?error\ occurred | failed\ to\ | command\ (?:failed|timed\ out)
        | (?:unknown|no\ such)\ (?:tool|function|command)
        | traceback\ \(most
        | (?:http(?:/[\d.]+)?\ )[45]\d\d\b
        | \{\s*["']errors?(?!%b)["']\ ?:
        | \{[^{\[]{0,120}["'](?:(?:success|ok)["']:\ ?false|status["']:\ ?["'](?:error|failed)["'])
        | [\w./-]{1,40}:\ [^\n]{0,160}?(?:no\ such\ file|not\ found|permission\ denied|syntax\ error
              |(?:invalid|unrecognized)\ option|missing\ (?:argument|operand)|cannot\ |failed\ to\ )
    )"""
    % _NOTHING,
    re.VERBOSE | re.MULTILINE,
)
_CLOSES_WITH_FAILURE = re.compile(
    rb"""[\w.]{1,60}(?:error|exception):\ | failed\ \((?:failures|errors)= | build\ fail(?:ed|ure)
    | [=\ ]*[1-9]\d*\ failed\b""",
    re.VERBOSE,
)

_TROUBLE_WORDS = frozenset(
    b"error errors exception traceback fail fails failed failing failure failures fatal invalid unknown "
    b"cannot unable denied refused forbidden unauthorized unavailable unexpected unrecognized malformed "
    b"missing".split()
)
_ERROR_MESSAGE = re.compile(rb"""error_?message(?!%b)["']\ ?:""" % _NOTHING, re.VERBOSE)
_TROUBLE_PHRASES = {
    b"not": re.compile(rb"not(?: (?:found|exist|(?:a )?valid|allowed|available|supported)|(?<=could not))"),
    b"such": re.compile(rb"such(?<=no such)"),
    b"timed": re.compile(rb"timed out"),
    b"help": re.compile(rb"help' for more"),
    b"can": re.compile(rb"can't"),
    b"couldn": re.compile(rb"couldn't"),
    b"exist": re.compile(rb"n't exist"),
    b"exceeded": re.compile(rb"(?:limit|quota|deadline) exceeded"),
    b"many": re.compile(rb"too many requests"),
    b"bad": re.compile(rb"bad (?:request|gateway)"),
    b"success": re.compile(rb"""success["'] ?: ?false"""),
    b"iserror": re.compile(rb"""iserror["']? ?[:=] ?true"""),
    b"errormessage": _ERROR_MESSAGE,
    b"message": _ERROR_MESSAGE,
}
# A command or tool that does not exist is the agent's mistake, and never what it wanted to know.
_ABSENT = re.compile(
    rb"n(?:ot|'t) (?:found|find|exist)(?<!command not found)|no such (?!tool|function|command)"
)
_TROUBLE_HINTS = _TROUBLE_WORDS.union(_TROUBLE_PHRASES)
# Not `"error": null`, errors.py, on_error or a closing tag.
_AFFIRMED = re.compile(rb"(?<!</)\b[a-z]++(?![./_]\w|-free|%b)" % _NOTHING, re.VERBOSE | re.MULTILINE)
# Nor "0 failed" or "no syntax errors".
_DENIAL = re.compile(
    rb"""\b(?:0|no|zero|without|nothing)[ ]
    (?:(?:any|new|tests?|checks?|syntax|lint|type|build|validation|(?:errors|warnings)\ or)\ ){0,2}\Z""",
    re.VERBOSE,
)
_DENIAL_BYTES = 32
# A whole sentence that only names what it dealt with: "Retrying failed job 7", "Failed job 7 was requeued".
_THING = rb"""(?:the\ )?(?:failed|invalid|error)\ (?:job|task|run|build|message|record|row|report)s?
    (?:\ (?!not\ |never\ )[\w\#-]{1,40})?"""
_NAMING_WORDS = frozenset(b"retrying retried requeued restarted deleted removed archived".split())
_HANDLED = rb"(?:successfully\ )?(?:%b)" % b"|".join(sorted(_NAMING_WORDS))
_NAMING = re.compile(
    rb"""(?:^|(?<=["']))(?:%b\ %b | %b\ (?:was\ |has\ been\ )?%b)(?:\ successfully)?(?=[."']|$)"""
    % (_HANDLED, _THING, _THING, _HANDLED),
    re.VERBOSE | re.MULTILINE,
)
_FAILURE_COUNT = re.compile(rb"""["'](?:failed|failures|errors)["'] ?: ?\d""")
_PENDING_WORDS = frozenset(
    b"pending running queued waiting processing progress inprogress starting building deploying "
    b"provisioning creating initializing loading busy still yet later".split()
)
_STATUS_WORDS = 16
"""A status says little. A longer text that holds "running" or "still" is mostly a program's output."""
_NOT_READY = re.compile(rb"not.(?:ready|finished|done|complete)")
_RUNNING = re.compile(rb"""(?:status|state|phase|still)\W{1,5}(?:running|queued|in.progress|(pending))\b""")
_WAIT_CALL = re.compile(rb"(?:sleep(?<![a-z]sleep)|wait(?<![a-z]wait)|poll(?<![a-z]poll))(?![a-z])")
_DONE_WORDS = frozenset(
    b"ok done success successful successfully created added saved sent posted updated edited applied "
    b"written wrote deleted removed recorded".split()
)
_TELLING_WORDS = sorted(
    _EXIT_WORDS | _TROUBLE_HINTS | _NAMING_WORDS | _PENDING_WORDS | _DONE_WORDS | TIMING_WORDS
)
_find_words = BytesAhoCorasick(
    [b" %b " % word for word in _TELLING_WORDS], implementation=Implementation.DFA
).find_matches_as_indexes


class Signs:
    """`failed` is sure enough to show to a person. `troubled` is wider: the result speaks of a fault."""

    __slots__ = ("absent", "done", "failed", "pending", "timed", "troubled")

    def __init__(self, result: bytes, arguments: str, is_error: bool) -> None:
        short = len(result) <= SHORT_BYTES
        written = (result if short else result[:EDGE_BYTES] + b"\n" + result[-EDGE_BYTES:]).lower()
        edges = written
        if _ESC in written or _BACKSLASH in written:
            written = _COLOUR.sub(b"", written)
            edges = _unescaped(written)
        found = _find_words(b" %b " % edges.translate(_LETTERS), overlapping=True)
        words = {_TELLING_WORDS[index] for index, _, _ in found}
        self.timed = not words.isdisjoint(TIMING_WORDS)
        self.failed = is_error or _failed(edges, written, words)
        self.troubled = self.failed or _troubled(edges, words, arguments)
        self.absent = short and self.troubled and bool(_ABSENT.search(edges))
        self.pending = not self.troubled and _pending(edges, words, short)
        self.done = short and not self.troubled and not words.isdisjoint(_DONE_WORDS)


def waits(call: bytes) -> bool:
    """Whether the call's name or the start of its arguments says that it waits."""
    return bool(_WAIT_CALL.search(call[:80]))


def _unescaped(edges: bytes) -> bytes:
    """The fields of a JSON record as they read, however often they were quoted."""
    while b"\\\\" in edges:
        edges = edges.replace(b"\\\\", b"\\")
    for escape, meant in _ESCAPES:
        edges = edges.replace(escape, meant)
    return edges


def _troubled(edges: bytes, words: set[bytes], arguments: str) -> bool:
    if not words.isdisjoint(_NAMING_WORDS):
        edges = _NAMING.sub(b"", edges)
    if not words.isdisjoint(_PENDING_WORDS) and _RUNNING.search(edges):
        edges = _FAILURE_COUNT.sub(b"", edges)  # a job can count its failures while it runs
    for word in words & _TROUBLE_HINTS:
        if phrase := _TROUBLE_PHRASES.get(word):
            if phrase.search(edges):
                return True
        # An edit's result can quote the edit, and that may well be about errors.
        elif word.decode() not in arguments.lower():
            at = -1
            while (at := edges.find(word, at + 1)) >= 0:
                found = _AFFIRMED.match(edges, at)
                if found and found[0] == word and not _DENIAL.search(edges, max(0, at - _DENIAL_BYTES), at):
                    return True
    return False


def _pending(edges: bytes, words: set[bytes], short: bool) -> bool:
    if words.isdisjoint(_PENDING_WORDS):
        return short and b"not" in words and bool(_NOT_READY.search(edges)) and _says_little(edges)
    if short and _says_little(edges):
        return True
    # Orders and payments are pending too, and their records are long.
    return bool((found := _RUNNING.search(edges)) and (short or not found[1]))


def _says_little(text: bytes) -> bool:
    return len(set(text.translate(_LETTERS).split())) <= _STATUS_WORDS


def _failed(edges: bytes, written: bytes, words: set[bytes]) -> bool:
    if not words.isdisjoint(_EXIT_WORDS) and (exit_code := _EXIT_CODE.search(edges)):
        # A silent 1 is how grep, diff and test answer "no".
        return exit_code[1] != b"0" and not (exit_code[1] == b"1" and _NO_OUTPUT.search(edges))
    # A line inside a record's field is not the result's last line.
    last_line = written.rstrip().rpartition(b"\n")[2]
    return bool(_OPENS_WITH_FAILURE.match(edges) or _CLOSES_WITH_FAILURE.match(last_line))
