"""The domain: calls, runs, grouping, prices, policy, budgets, guards and findings.

Nothing here knows HTTP, DuckDB or the clock: time arrives as an argument, in microseconds since 1970.
`calls` is what a wire format hands in. `records` is what comes out: facts, written once. A run's state
is its records, applied in order, so the live path, a reload and a backtest share one piece of code.
"""
