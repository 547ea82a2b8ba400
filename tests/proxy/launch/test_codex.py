import shlex

import pytest

from proxy.launch import LaunchError, codex

OWN = '[model_providers.own]\nbase_url = "http://own/v1"\n'
OWN_SETTING = ("model_providers.own.base_url", "http://own/v1")


def setting(folder, command, text=None):
    if text is not None:
        (folder / "config.toml").write_text(text)
    return codex.base_url_setting(shlex.split(command), {"CODEX_HOME": str(folder)})


@pytest.mark.parametrize(
    ("command", "is_codex"),
    [("/opt/codex exec", True), ("codex.cmd", True), ("npx -y @openai/codex@1", True), ("echo codex", False)],
)
def test_is_codex(command, is_codex):
    assert codex.is_codex(command.split()) is is_codex


@pytest.mark.parametrize(
    ("command", "text", "expected"),
    [
        ("codex", None, ("openai_base_url", "")),
        ("codex", 'openai_base_url = "http://a"', ("openai_base_url", "http://a")),
        (
            "codex exec -c openai_base_url=http://b",
            'openai_base_url = "http://a"',
            ("openai_base_url", "http://b"),
        ),
        ("codex", f'model_provider = "own"\n{OWN}', OWN_SETTING),
        ("codex --config=model_provider=own", OWN, OWN_SETTING),
        ("codex -p work", f'{OWN}[profiles.work]\nmodel_provider = "own"', OWN_SETTING),
        (
            """codex -cmodel_provider=own -c 'model_providers.own={base_url="http://own/v1"}'""",
            "",
            OWN_SETTING,
        ),
        ("codex exec -- -c model_provider=own", OWN, ("openai_base_url", "")),
    ],
)
def test_the_setting_in_force_is_found(tmp_path, command, text, expected):
    assert setting(tmp_path, command, text) == expected


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        ("codex --oss", "", "no base_url"),
        ("codex", 'model_provider = "x"', "no base_url"),
        ("codex", "=", "config.toml"),
    ],
)
def test_codex_is_not_started_when_it_would_go_round_the_proxy(tmp_path, command, text, cause):
    with pytest.raises(LaunchError, match=cause):
        setting(tmp_path, command, text)


def test_ours_is_the_last_option():
    assert codex.with_setting(["codex", "-c", "k=1", "--", "-x"], "k", "u")[3:] == ["-c", 'k="u"', "--", "-x"]
