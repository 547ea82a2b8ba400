import re
from pathlib import Path

from msgspec import inspect as types

from loop_guard.config.convert import entry_shape, plain, shape_of
from loop_guard.config.parse import parse
from loop_guard.config.schema import Config
from loop_guard.config.upstreams import built_in

DOCS = Path(__file__).parents[3] / "docs"
POLICIES = (DOCS / "policies.md").read_text("utf-8")


def keys(shape):
    shape = plain(shape)
    if inner := entry_shape(shape) or getattr(shape, "item_type", None):
        yield from keys(inner)
    elif isinstance(shape, types.StructType):
        for field in shape.fields:
            yield field.encode_name
            yield from keys(field.type)


def first_cells():
    cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", POLICIES))
    return set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", cells))))


def test_every_key_and_table_has_a_row_in_the_docs():
    assert set(keys(shape_of(Config))) - first_cells() == set()


def test_every_built_in_upstream_is_in_the_docs():
    assert [name for name, it in built_in().items() if f"| `{name}` | `{it.url}` |" not in POLICIES] == []


def test_the_examples_in_the_docs_are_valid():
    examples = re.findall(r"(?s)```toml\n(.*?)```", POLICIES + (DOCS / "prices.md").read_text("utf-8"))
    assert examples
    for example in examples:
        assert parse(example, "example") != parse("", "empty")
