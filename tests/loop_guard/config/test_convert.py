from typing import Annotated

import pytest
from msgspec import Meta, Struct

from loop_guard.config.convert import convert, shape_of
from loop_guard.config.errors import ConfigError
from loop_guard.config.schema import HttpUrl


class Hook(Struct):
    url: HttpUrl
    share: Annotated[float, Meta(gt=0, le=1)] = 1
    headers: dict[str, str] = {}


class Later(Struct):
    hooks: tuple[Hook, ...] = ()
    main: Hook | None = None


def test_a_new_table_needs_only_its_types():
    written = {"hooks": [{"url": "http://localhost/?a=1", "headers": {"x": "y"}}]}
    assert convert(written, shape_of(Later)) == Later((Hook("http://localhost/?a=1", headers={"x": "y"}),))


@pytest.mark.parametrize(("share", "words"), [(0, "more than 0"), (2, "at most 1")])
def test_its_bounds_are_kept(share, words):
    with pytest.raises(ConfigError, match=f"main.share = {share}: must be {words}"):
        convert({"main": {"url": "http://localhost", "share": share}}, shape_of(Later))
