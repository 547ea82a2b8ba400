"""Ties calls into runs, with no help from the agent.

Each step leaves `links`: hashes of its ids and its history. `live` indexes them for the runs in memory,
`search` finds the step that a request goes on from, and `agents` says what part the call plays in its run.
"""
