"""The dashboard port: pages and the JSON API.

`access` checks every request before any route sees it. `api` returns the views of `collector.queries`
and of `live` as JSON; `pages` draws the same views with Jinja, and `charts` works out the geometry of
their SVG. What needs the running proxy goes through `control.Control`. A page keeps itself current by
asking for its own URL again, which costs one small query until something has changed.
"""
