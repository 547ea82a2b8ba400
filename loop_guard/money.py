"""Money is a whole number of nano-dollars (`_nusd`) everywhere but in files, pages and the API."""

NUSD_PER_USD = 1_000_000_000


def to_nusd(usd: float) -> int:
    return round(usd * NUSD_PER_USD)


def to_usd(nusd: int) -> float:
    return nusd / NUSD_PER_USD


def dollars(nusd: int) -> str:
    """For people: cents, or as many digits as a small amount needs."""
    usd = to_usd(nusd)
    if usd == 0 or abs(usd) >= 0.1:
        return f"${usd:,.2f}"
    whole, fraction = f"{usd:.{4 if abs(usd) >= 0.001 else 6}f}".split(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"
