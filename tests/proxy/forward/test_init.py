import sys

import pytest

from proxy.settings import StartError
from tests.support.launched import run


@pytest.fixture(autouse=True)
def no_mitmproxy(monkeypatch):
    monkeypatch.setitem(sys.modules, "mitmproxy", None)


async def test_serve_says_what_to_install(unstarted):
    with pytest.raises(StartError, match=r"pip install '\.\[forward\]'") as caught:
        await unstarted.start(forward_port=0)
    assert ("Python 3.12" in str(caught.value)) == (sys.version_info < (3, 12))


async def test_run_says_so_too_and_starts_no_command(proxy):
    code, output, errors = await run(proxy, "--forward", "--", sys.executable, "-c", "print('started')")
    assert (code, output) == (125, "")
    assert ".[forward]" in errors
