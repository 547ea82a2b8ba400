"""Takes past runs in from a file.

`rows` splits the file, `transcripts` checks a row that has `messages`, and `replay` drives it through an
engine of its own. A row of our own export holds records already. Either way the work is done in the
command's process, and the store, or the server that owns it, gets only whole runs (`collector.imports`).
"""
