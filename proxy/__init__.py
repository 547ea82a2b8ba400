"""The program: command line, wiring, wire formats and the HTTP relay.

`pipeline` takes one call from request bytes to records and knows no server. `relay` is the reverse
proxy that drives it. `wire` reads and edits the providers' formats. `server` puts the parts together,
from its `settings`: `ports`, the `listeners` on them, `tokens` and `chores`.
"""
