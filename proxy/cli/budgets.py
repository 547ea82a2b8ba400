"""`loop-guard budgets`"""

import json
from datetime import datetime
from typing import TYPE_CHECKING

import typer

from proxy.cli.options import ConfigOption, DataDirOption, JsonOption, config_path, used_data_path

if TYPE_CHECKING:
    from collector.store import Store


def budgets(as_json: JsonOption = False, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Show what is spent, held and left of each budget."""
    from dashboard.wording import usd
    from proxy.cli.remote import Remote, ask, server_or_store
    from proxy.cli.run_text import columns

    def stored(store: "Store") -> object:
        from collector.clock import now_us
        from dashboard.live import read_budgets
        from loop_guard.budgets.ledger import LONGEST_US, Ledger
        from proxy.cli.policy import loaded

        now = now_us()
        ledger = Ledger(store.spend_since(now - LONGEST_US))
        meters = ledger.all_meters(loaded(config, must_exist=config is not None).config, now)
        return {"budgets": read_budgets(store, meters)}

    with server_or_store(used_data_path(data_dir)) as source:
        if config and isinstance(source, Remote) and source.addresses.config != str(config_path(config)):
            typer.echo(f"These are the running server's, from {source.addresses.config}.", err=True)
        found = ask(source, "/api/budgets", {}, stored)
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    rows = [
        (
            row["project"] or "(all)",
            row["key"].removesuffix("_budget_usd"),
            *(usd(row[f"{part}_usd"]) for part in ("limit", "spent", "held", "left")),
            f"{datetime.fromisoformat(row['resets_at']).astimezone():%Y-%m-%d %H:%M %Z}",
        )
        for row in found["budgets"]
    ]
    head = ("PROJECT", "BUDGET", "LIMIT", "SPENT", "HELD", "LEFT", "RESETS")
    none = (
        "No hourly, daily or monthly budget is set. Try `loop-guard policy set defaults daily_budget_usd 50`."
    )
    typer.echo("\n".join(columns([head, *rows], "<<>>>><")) if rows else none)
