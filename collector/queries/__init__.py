"""Everything that reads runs back. Each function takes a `Store` and returns plain dataclasses.

These views are the JSON API: `msgspec.json.encode(view)` gives what the server sends, so the command
line shows the same with or without a server. In a view, money is in dollars and times are in UTC.
Lists and totals come from the `runs` table; spans are read for one run, or in one aggregate pass.
"""
