"""The first cases of each target. `patterns` measures time, so it is no test."""

import random

import pytest

from benchmarks.fuzz import TARGETS, watched_store


@pytest.mark.parametrize(("name", "cases"), [("streams", 100), ("calls", 100), ("traces", 30), ("files", 20)])
def test_damaged_input(name, cases):
    with watched_store() as store:
        for seed in range(cases):
            TARGETS[name](random.Random(seed), store)
