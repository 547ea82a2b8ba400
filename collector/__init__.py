"""The store: everything that speaks SQL.

`Store.write` appends records to a journal, which is also the queue. One writer thread reads it and commits
the rows, the run summaries, the spend and its own position together, so a crash loses and repeats nothing.
`tables` maps records to tables, `migrations` makes them, and `queries` reads them.
"""
