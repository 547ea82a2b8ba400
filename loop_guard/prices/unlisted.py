"""What providers publish and the price list leaves out. Where the list has a rate, the list wins.

Models are told by name, so that each rule also covers the next release.
The figures are from the pricing pages of OpenAI, Anthropic, Vertex AI and Mistral.
"""

import re
from decimal import Decimal
from urllib.parse import urlsplit

from loop_guard.money import to_nusd
from loop_guard.prices.price import Fee

STANDARD_TIERS = ("", "auto", "default", "standard", "standard_only", "on_demand", "unspecified")
GEMINI_TIERS = {"priority": Decimal("1.8"), "flex": Decimal("0.5")}
"""Times the standard rates."""
IMAGE_MODEL = "gpt-image-2"
"""Stands in for an image model that is not named, or not listed. Its successors have its rates."""
CONTAINER_SESSION_US = 20 * 60 * 1_000_000

_REGIONAL_PREMIUM = Decimal("1.1")
_REGIONAL_HOST = re.compile(
    r"(?!mtls\.).+\.api\.openai\.com"
    r"|(?!global-).+-aiplatform\.googleapis\.com|aiplatform\..+\.rep\.googleapis\.com"
)
_REGIONAL_MODEL = re.compile(
    r"claude-[a-z]+-(4[-.][5-9]|[5-9])(?!\d)|gemini-([3-9]|helium)|gpt-(5\.[4-9]|[6-9]|image-[2-9]|rosalind)"
)
_REGIONAL_FOR_EVERY_MODEL = re.compile(r"api\.\w+\.mistral\.ai")

_LONG_WRITES = (("claude", Decimal(2)), (r"gpt-(5\.[6-9]|[6-9])", Decimal("2.5")))
"""Times the input rate: Claude's one-hour cache, and OpenAI's twelve-hour one."""
_AUDIO = {"gpt-4o-audio-preview": (40, 80), "gpt-4o-mini-audio-preview": (10, 20)}

_MAKERS = ("openai", "anthropic", "google")
_OPENAI_FEES = {"web_searches": 0.01, "preview_searches": 0.01, "storage_searches": 0.0025}
_FEES = (
    # USD a use, by the first pattern that starts the model's name. Containers have a five-minute minimum.
    ("claude", {"web_searches": 0.01, "code_executions": 0.05 * 5 / 60}),
    (
        r"gemini-[12]\.",
        {"web_searches": 0.035, "enterprise_searches": 0.045, "maps_searches": 0.025, "retrievals": 0.0025},
    ),
    (
        "gemini",
        {"web_searches": 0.014, "enterprise_searches": 0.014, "maps_searches": 0.014, "retrievals": 0.0025},
    ),
    ("gpt-4", _OPENAI_FEES | {"preview_searches": 0.025, "container_gb": 0.03}),
    (r"gpt-(?!oss)|o\d|codex", _OPENAI_FEES | {"container_gb": 0.03}),
)
_PREFIX = re.compile(r"^([a-z-]+\.)?(anthropic|openai)\.|^ft:")
"""Bedrock's region and maker, or the mark of a fine-tuned model."""
_INFERRED_USES = ("code_executions", "container_gb", "maps_searches", "retrievals")
"""No reply says how many of these are billed."""


def _bare(model: str) -> str:
    return model.lower().rpartition("/")[2]


def regional_factor(url: str, model: str, regional: bool) -> Decimal:
    """On every token of a call that is kept in a region: by the host, or because the call says so."""
    host = urlsplit(url).hostname or ""
    premium = _REGIONAL_FOR_EVERY_MODEL.fullmatch(host) or (
        (regional or _REGIONAL_HOST.fullmatch(host)) and _REGIONAL_MODEL.match(_bare(model))
    )
    return _REGIONAL_PREMIUM if premium else Decimal(1)


def long_write_factor(model: str) -> Decimal | None:
    return next((factor for pattern, factor in _LONG_WRITES if re.search(pattern, model)), None)


def audio_rates(model: str) -> dict[str, Decimal]:
    keys = "input_audio_mtok", "output_audio_mtok"
    return dict(zip(keys, map(Decimal, _AUDIO[model]), strict=True)) if model in _AUDIO else {}


def fees(seller: str, model: str) -> dict[str, Fee]:
    """The maker's, which are only a guess at another seller's."""
    name = _PREFIX.sub("", _bare(model))
    usd = next((row for pattern, row in _FEES if re.match(pattern, name)), {})
    return {
        unit: Fee(to_nusd(each), exact=seller in _MAKERS and unit not in _INFERRED_USES)
        for unit, each in usd.items()
    }
