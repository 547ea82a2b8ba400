"""Alerts to webhooks, off the path of any call.

`alert` says what is worth telling, and `formats` words it for a receiver. `watch` looks at stored records,
the ledger and the store's health. `outbox` remembers what was told and what is still to send, across
restarts. `delivery` makes one attempt.
"""
