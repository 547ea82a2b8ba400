import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.wire import density

TEXT = st.text('\\",[{a')
VALUES = st.recursive(
    TEXT | st.integers(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXT, inner, min_size=1),
    max_leaves=12,
)


def inner_values(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(1 + inner_values(child) for child in children)


def test_the_count_is_exact_whatever_strings_hold_and_wherever_slices_end(monkeypatch):
    monkeypatch.setattr(density, "SMALL_BYTES", 0)

    @given(VALUES, st.integers(1, 9))
    def check(value, slice_bytes):
        monkeypatch.setattr(density, "_SLICE_BYTES", slice_bytes)
        for less in (0, 1):
            monkeypatch.setattr(density, "MAX_VALUES", inner_values(value) - less)
            assert density.has_too_many_values(json.dumps(value).encode()) == bool(less)

    check()
