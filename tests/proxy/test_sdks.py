"""The providers' own SDKs, through the proxy."""

import pytest

from tests.support.sdks import SDK_ERRORS, SDKS, refund_script, sdk_loop, tapped
from tests.support.server import spans


@pytest.mark.parametrize("sdk", SDKS)
async def test_a_tool_loop_is_one_run_and_a_refused_call_is_one_request(proxy, provider, sdk):
    provider.script = refund_script
    async with sdk_loop(sdk, proxy.url()) as loop:
        await loop.run()
    assert loop.ran == [("look_up", {"order": 7}), ("refund", {"order": 7})]
    (listed,) = await proxy.runs()
    run = await proxy.run(listed["trace_id"])
    assert (run["state"], run["steps"], run["cost_usd"]) == ("finished", 3, pytest.approx(0.0027))
    assert [
        (span["input_tokens"], span["output_tokens"], span["usage_estimated"], span["tool_calls"])
        for span in spans(run, "model")
    ] == [(100, 10, False, ["look_up"]), (200, 20, False, ["refund"]), (300, 30, False, [])]
    assert [span["name"] for span in spans(run, "tool")] == ["look_up", "refund"]

    proxy.set_policy("[defaults]\nmax_steps = 0")
    async with tapped(proxy.url()) as (url, sent, _), sdk_loop(sdk, url) as loop:
        with pytest.raises(SDK_ERRORS, match=r"403.*max_steps allows 0.*API key is fine.*loop-guard resume"):
            await loop.run()
    assert (sent.count(b"POST /"), len(provider.seen)) == (1, 3)
