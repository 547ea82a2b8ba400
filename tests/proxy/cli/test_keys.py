import json
import shutil

from collector.store import StoreError
from tests.support.keys import chat, new_key
from tests.support.people import audit, command


async def made(proxy, *arguments):
    code, output = await command(proxy, "keys", "create", *arguments)
    assert code == 0 and "cannot be shown again" in output and "key_env" in output
    return output.split()[0]


async def status(proxy, key):
    return (await chat(proxy, {"x-loop-guard-key": key}, upstream="mock")).status


async def test_keys_are_made_and_revoked_with_and_without_a_server(unstarted):
    proxy = unstarted
    assert "no keys" in (await command(proxy, "keys", "list"))[1]
    early, dead = await made(proxy, "Support", "--name", "night job"), await made(proxy, "support")
    assert (await command(proxy, "keys", "revoke", dead[:12]))[0] == 0
    offline = await command(proxy, "keys", "list", "--json")

    await proxy.start()
    assert await command(proxy, "keys", "list", "--json") == offline
    late = await made(proxy, "other")
    assert [await status(proxy, key) for key in (early, dead, late)] == [200, 401, 200]
    assert await command(proxy, "keys", "revoke", late) == (
        0,
        f'Revoked {late[:12]} of the project "other".\n',
    )
    assert await status(proxy, late) == 401
    assert await audit(proxy) == [
        (f"{act}_key", "cli") for act in ("create", "create", "revoke", "create", "revoke")
    ]

    table = (await command(proxy, "keys", "list"))[1]
    assert table.splitlines()[1].split()[:4] == [early[:12], "support", "night", "job"]
    await proxy.stop()
    kept = b"".join(path.read_bytes() for path in proxy.data_dir.rglob("*") if path.is_file())
    assert early[:12].encode() in kept and early[12:].encode() not in kept and early not in table


async def test_a_restored_backup_has_the_keys_and_their_revocations(proxy, tmp_path):
    live, dead = await new_key(proxy), await new_key(proxy)
    await command(proxy, "keys", "revoke", dead)
    assert (await command(proxy, "backup", str(tmp_path / "copy")))[0] == 0
    await proxy.stop()
    shutil.rmtree(proxy.data_dir)
    proxy.data_dir.mkdir()
    (tmp_path / "copy").rename(proxy.data_dir / "store.duckdb")
    await proxy.start()
    assert [await status(proxy, key) for key in (live, dead)] == [200, 401]


async def test_a_revocation_holds_when_it_cannot_be_stored(proxy, monkeypatch):
    def full(*_):
        raise StoreError("No space left on device")

    key = await new_key(proxy)
    with monkeypatch.context() as patch:
        patch.setattr(proxy.server.store, "save_key", full)
        code, output = await command(proxy, "keys", "revoke", key)
        assert code == 1 and "will not outlast a restart" in output
        assert (await command(proxy, "keys", "create", "support"))[0] == 1
    assert await status(proxy, key) == 401
    assert (await command(proxy, "keys", "revoke", key))[0] == 0
    await proxy.restart()
    (listed,) = json.loads((await command(proxy, "keys", "list", "--json"))[1])["keys"]
    assert listed["revoked_at"]


async def test_mistakes_are_named(proxy):
    mistakes = {
        ("revoke", "lgk_00000000"): "No key has that id",
        ("revoke", "../runs"): "not a key's id",
        ("create", " "): "needs a project",
        ("create", "p", "--name", "a\x1b[2J"): "printable",
    }
    for _ in ("with a server", "without"):
        for arguments, cause in mistakes.items():
            code, output = await command(proxy, "keys", *arguments)
            assert code == 1 and cause in output
        await proxy.stop()
