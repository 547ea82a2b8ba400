"""Finds well-known shapes of secrets, in plain text or in JSON, in linear time.

One vectorised pass looks for every prefix, and a shape's expression runs only where its prefix stands.
The prefix stays, and no secret holds a quote or ends inside an escape, so JSON stays valid at any depth.
"""

import re

from ahocorasick_rs import BytesAhoCorasick, MatchKind

MASK = "[masked]"

_AFTER_A_COLOUR = r"(?<=\[[mK])|(?<=[\[;]\d[mK])|(?<=[\[;]\d\dm)|(?<=[\[;]\d{3}m)"
_STARTS_A_WORD = (
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0-9A-F])|(?<=\\u00[0-9a-f]{2})|" + _AFTER_A_COLOUR + ")"
)
_KEY = r"(?=[\w-]{0,40}?[A-Z0-9])([\w-]{20,})"
"""A capital or a digit tells a key from `sk-learn-compatible-estimators`."""
_TOKEN = r"([A-Za-z0-9]{30,})"
_BASE64 = r"((?:[\w+/=]|\\{1,4}/){24,}+)"
_ASSIGNED = r"""[\\"' ]{0,8}[=:][\\"' ]{0,8}"""

_KEYS = {
    ("sk-", "xai-", "glpat-", "pypi-", "pplx-", "tvly-", "nvapi-", "GOCSPX-"): _KEY,
    ("xoxb-", "xoxp-", "xoxa-", "xapp-", "github_pat_", "lsv2_"): _KEY,
    ("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "hf_", "gsk_", "npm_", "r8_", "lgk_"): _TOKEN,
    ("sk_live_", "sk_test_", "rk_live_", "whsec_"): _BASE64,
    ("AKIA", "ASIA"): r"([A-Z0-9]{16})\b",
    ("AIza",): r"([\w-]{35,})",
    ("ya29.",): r"([\w.-]{20,})",
    ("SG.",): r"([\w-]{22}\.[\w-]{43})",
    ("eyJ",): r"([\w-]{8,2000}+\.eyJ[\w-]++(?:\.[\w-]*)?)",
    ("Bearer ", "bearer "): r"(?=[\w.~+/-]{0,40}?\d)([\w.~+/=-]{20,})",
    ("BEGIN ",): r"""[A-Z ]{0,16}PRIVATE KEY(?: BLOCK)?-----(?=[^"]{0,200}?[A-Za-z0-9+/]{40})"""
    r"""((?:[^"\\-]++|-(?!----)|\\++[^"\\])++)""",
}
_AFTER_A_NAME = {
    ("ecret_access_key", "ECRET_ACCESS_KEY", "ecretAccessKey", "AccountKey"): _ASSIGNED + _BASE64,
    ("hooks.slack.com/services/",): r"([\w/]{20,})",
    ("://",): r"[\w.%+@-]{0,64}+:([\w.~%!$&*+=^-]{1,256}+)@",
}
_SHAPES = {
    prefix.encode(): re.compile((before + re.escape(prefix) + rest).encode()).match
    for before, shapes in ((_STARTS_A_WORD, _KEYS), ("", _AFTER_A_NAME))
    for prefixes, rest in shapes.items()
    for prefix in prefixes
}
_MATCHERS = tuple(_SHAPES.values())
# Only a leftmost match kind, with at most 64 patterns, takes the vectorised path, which is 8 times faster.
_find = BytesAhoCorasick(list(_SHAPES), matchkind=MatchKind.LeftmostFirst).find_matches_as_indexes
_WINDOW_BYTES = 1 << 16
"""Bounds the list of places, in a text that is nothing but prefixes."""
_REACH_BYTES = _WINDOW_BYTES + max(map(len, _SHAPES))


def without_secrets(data: bytes) -> bytes:
    pieces, done = [], 0
    for offset in range(0, len(data), _WINDOW_BYTES):
        for shape, start, _ in _find(data[offset : offset + _REACH_BYTES]):
            if start + offset >= done and (found := _MATCHERS[shape](data, start + offset)):
                pieces.append(data[done : found.start(1)])
                done = found.end(1)
    return MASK.encode().join([*pieces, data[done:]]) if pieces else data
