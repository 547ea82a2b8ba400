"""Reading TOML, with advice on its usual slips. The line itself is never shown: it may hold a secret."""

import re
import tomllib
from typing import Any

from loop_guard.config.errors import BACKSLASH_ADVICE, ConfigError, quoted

_POSITION = re.compile(r" \(at line (\d+), column (\d+)\)$")
_ADVICE = {
    ("Invalid value", "Expected newline"): (
        'Text takes straight quotes, as in "none", and a number is written like 0.50, with no unit'
    ),
    ("Expected ']'",): "Put a name in quotes if it has more than A to Z, digits, - and _",
    ("Unescaped '\\'", "Invalid hex value"): BACKSLASH_ADVICE,
    ("Cannot overwrite",): "This key is set twice",
    ("Cannot declare",): "Merge the two tables",
}
"""By how tomllib's message starts."""


def read_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as cause:
        problem = _POSITION.sub(r" (column \2)", str(cause))
        advice = next((advice for starts, advice in _ADVICE.items() if problem.startswith(starts)), "")
        line = text.rstrip().count("\n") + 1
        if position := _POSITION.search(str(cause)):
            line = int(position[1])
            char = text.split("\n")[line - 1].removesuffix("\r")[int(position[2]) - 1 :][:1]
            if not char.isprintable():
                advice = f"Remove the invisible character {quoted(char)}"
        error = ConfigError(f"not valid TOML: {problem}. {advice}".removesuffix(". "))
        error.source, error.line = source, line
        raise error from None
