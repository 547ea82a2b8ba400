"""Whether an agent's steps still bring new information.

`mark` boils a tool call and its result down to a few hashes and flags, once. Marks hold no content
and depend on no policy, so they are stored and can be judged again after a restart or in a backtest.
`Progress` keeps one agent's score over its marks, and says when the agent is `Stuck`.

    envelopes.py  a result without the JSON that only carries it
    volatile.py   the parts of a result that change although nothing happened
    signs.py      what a result says of itself: failed, not ready yet, done
    marks.py      the hashes and their packing
    score.py      the rule and its parameters
"""

from loop_guard.progress.marks import mark
from loop_guard.progress.score import Progress, Stuck

__all__ = ["Progress", "Stuck", "mark"]
