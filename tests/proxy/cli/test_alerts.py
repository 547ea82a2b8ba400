import pytest
from standardwebhooks import Webhook

from tests.support.people import command
from tests.support.webhook import SECRET, SECRET_PATH, receiving


async def test_each_webhook_gets_a_test_and_a_failure_is_named_without_its_url(unstarted, monkeypatch):
    async with receiving() as signed, receiving() as chat:
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        monkeypatch.setenv("CHAT_URL", chat.url)
        table = '[alerts.chat]\nurl_env = "CHAT_URL"\nformat = "slack"'
        unstarted.write_policy(signed.table('secret_env = "HOOK_SECRET"') + table)
        assert await command(unstarted, "alerts", "test") == (0, "Sent to 'ops'.\nSent to 'chat'.\n")
        (seen,) = signed.seen
        assert Webhook(SECRET).verify(seen.body, dict(seen.request.headers))["type"] == "test"
        assert chat.seen[0].json["text"].startswith("*loop-guard: Test*")

        chat.answer(410)
        assert await command(unstarted, "alerts", "test", "chat") == (
            1,
            "Not sent to 'chat': it answered 410.\n",
        )
        assert "There are: 'ops', 'chat'" in (await command(unstarted, "alerts", "test", "nope"))[1]
    code, output = await command(unstarted, "alerts", "test")
    assert code == 1 and output.count("could not be reached") == 2 and SECRET_PATH not in output

    monkeypatch.setenv("HOOK_SECRET", "private words")
    monkeypatch.setenv("CHAT_URL", "private words")
    output = (await command(unstarted, "alerts", "test"))[1]
    assert "HOOK_SECRET must be base64" in output and "CHAT_URL must be a URL" in output
    assert "private words" not in output


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("", "has no [alerts.NAME] table"),
        ("[alerts.ops]", "needs either url or url_env"),
        (f'[alerts.ops]\nurl_env = "URL"\nsecret_env = "{SECRET}"', "name of an environment variable"),
        (f'[alerts.ops]\nurl_env = "URL"\nsecret = "{SECRET}"', "Did you mean secret_env?"),
        ('[alerts.ops]\nurl_env = "URL"\nevents = ["run_stopped"]', 'Did you mean "run.stopped"?'),
    ],
)
async def test_a_bad_table_is_named_and_a_pasted_secret_is_not_shown(unstarted, table, problem):
    unstarted.write_policy(table)
    code, output = await command(unstarted, "alerts", "test")
    assert code == 1 and problem in output and SECRET not in output
