"""Budgets as ceilings: hold the worst case before a call, and settle to the real cost after it.

`ledger` counts what is spent and held, `holds` is the arithmetic of one hold,
and `keeper` applies it to a call.
"""
