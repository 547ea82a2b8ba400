"""`loop-guard prices MODEL` and `loop-guard prices update`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from proxy.cli.options import ConfigOption, DataDirOption, JsonOption, data_path, fail
from proxy.cli.policy import loaded

if TYPE_CHECKING:
    from loop_guard.config.schema import Config, Upstream
    from loop_guard.prices import Price

MAX_DOWNLOAD_BYTES = 32 << 20
_RATES = ("input", "cache_read", "cache_write", "cache_write_1h", "output", "reasoning")


def prices(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, or `update` to download the list.")],
    upstream: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="As billed by this upstream. Default: the model's maker."),
    ] = None,
    tier: Annotated[str, typer.Option(metavar="NAME", help="A service tier, such as flex or priority.")] = "",
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where `update` gets the list.")
    ] = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a model's rates and their source, or update the price list."""
    import json

    from loop_guard.config.errors import quoted
    from loop_guard.prices import PRICE_FILE, PriceBook, unpriced_hint

    price_file = data_path(data_dir) / PRICE_FILE
    if model == "update":
        _update(url, price_file)
        return
    file = loaded(config, must_exist=config is not None)
    book = PriceBook(file.config.prices, price_file)
    price_list = book.warm()
    if price_list.problem:
        typer.echo(f"Note: {price_list.problem}", err=True)
    at_us = int(datetime.now(UTC).timestamp() * 1e6)
    seller = _upstream(file.config, upstream)
    price = book.find(seller, model, at_us, tier)
    if price is None:
        hint = unpriced_hint(upstream or "NAME", model)
        fail(f"{quoted(model)} has no price. Try `loop-guard prices update`, or add to {file.path}:\n{hint}")
    if tier and (standard := book.find(seller, model, at_us)) and standard.bands == price.bands:
        typer.echo(
            f"Note: the tier {quoted(tier)} has no rates of its own. These are the standard ones.", err=True
        )
    origins = {"list": price_list.origin, "override": str(file.path), "free": f"the upstream {upstream}"}
    report = _report(price, origins[price.source])
    typer.echo(json.dumps(report, indent=2) if as_json else _in_words(report))


def _upstream(config: "Config", name: str | None) -> "Upstream":
    from loop_guard.config.errors import quoted
    from loop_guard.config.schema import Upstream

    if name is None:
        return Upstream(url="")
    if name not in config.upstreams:
        fail(f"there is no upstream {quoted(name)}. There are: {', '.join(config.upstreams)}")
    return config.upstreams[name]


def _report(price: "Price", origin: str) -> dict[str, Any]:
    from loop_guard.money import to_usd
    from loop_guard.prices.price import RATE_PER_USD_MTOK

    return {
        "name": price.name,
        "source": price.source,
        "origin": origin,
        "usd_per_million_tokens": [
            {"above_input_tokens": band.above_tokens}
            | {unit: getattr(band, unit) / RATE_PER_USD_MTOK for unit in _RATES}
            for band in price.bands
        ],
        "usd_per_request": to_usd(price.request_nusd),
        "other_units": dict(price.other_units)
        | {unit: f"${to_usd(fee.nusd * 1000):g} per 1,000" for unit, fee in price.fees.items()},
        "context_window": price.context_window,
    }


def _in_words(report: dict[str, Any]) -> str:
    from loop_guard.config.errors import quoted

    bands = report["usd_per_million_tokens"]
    heads = [f"input > {band['above_input_tokens']:,}" for band in bands[1:]]
    rows = [["USD per million tokens", "standard" if heads else "", *heads]]
    rows += [[unit, *(f"{band[unit]:.9g}" for band in bands)] for unit in _RATES]
    rows += [[unit, rate] for unit, rate in report["other_units"].items()]
    if report["usd_per_request"]:
        rows.append(["each request", f"${report['usd_per_request']:g}"])
    if report["context_window"]:
        rows.append(["context window", f"{report['context_window']:,} tokens"])
    lines = (f"{label:<25}{''.join(f'{cell:<18}' for cell in cells)}".rstrip() for label, *cells in rows)
    return f"{quoted(report['name'])}, from {report['origin']}\n\n" + "\n".join(lines)


def _update(url: str | None, price_file: Path) -> None:
    import httpx
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    from loop_guard.config.errors import show_value
    from loop_guard.config.file import replace_file
    from loop_guard.prices.listed import checked_download

    url = url or DEFAULT_UPDATE_URL
    try:
        content, models = checked_download(_download(url), datetime.now(UTC))
        price_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(price_file, content)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, OSError) as error:
        fail(f"the prices in use are unchanged. The update from {show_value(('url',), url)} failed: {error}")
    typer.echo(f"Saved the prices of {models:,} models in {price_file}")


def _download(url: str) -> bytes:
    import httpx

    body = bytearray()
    with httpx.stream("GET", url, timeout=30, follow_redirects=True) as reply:
        if not reply.is_success:
            raise ValueError(f"the server answered {reply.status_code}")
        for chunk in reply.iter_bytes():
            body += chunk
            if len(body) > MAX_DOWNLOAD_BYTES:
                raise ValueError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 20} MiB")
    return bytes(body)
