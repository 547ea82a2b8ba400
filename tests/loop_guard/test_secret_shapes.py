import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop_guard.secret_shapes import without_secrets

RANDOM = "Zq7" * 16
SECRETS = [
    *(prefix + RANDOM for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-")),
    *(prefix + RANDOM for prefix in ("xoxb-", "hf_", "npm_", "r8_", "rk_live_", "whsec_", "AIza", "lgk_")),
    "AKIA" + "ZQ7X" * 4,
    f"Authorization: Bearer {RANDOM}",
    f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
    f"postgres://app:{RANDOM}@db.internal/app",
    f"smtp://me@example.com:{RANDOM}@mail.example.com",
    f'"SecretAccessKey": "{RANDOM}/{RANDOM}"',
    f"aws_secret_access_key = {RANDOM}",
    f"https://hooks.slack.com/services/T0/B0/{RANDOM}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\r\n  12\t{RANDOM}==\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_masked_at_any_depth_of_json(secret):
    colours = ("\x1b[0m", "\x1b[m\x1b[K", "\x1b[1;32m", "\x1b[38;5;208m")
    for before in ("", "\n", "key=", "é ", "\\", *colours):
        text = f"{before}{secret}\nafter"
        for depth in range(3):
            clean = without_secrets(text.encode()).decode()
            for _ in range(depth):
                clean = json.loads(clean)
            assert "q7" not in clean.lower() and "[masked]" in clean
            assert clean.startswith(before) and clean.endswith("\nafter")
            text = json.dumps(text)


@pytest.mark.parametrize(
    "text",
    [
        f"task-{RANDOM}",
        "sk-learn-compatible-estimators-and-more",
        "http://localhost:8080/a@b",
        "Bearer authentication-is-described-below",
        'if line == "-----BEGIN PRIVATE KEY-----": pass',
        f"-----BEGIN CERTIFICATE-----\n{RANDOM}\n-----END CERTIFICATE-----",
        "hf_hub_download_with_a_rather_long_name",
    ],
)
def test_what_only_looks_alike_stays(text):
    assert without_secrets(text.encode()) == text.encode()


def test_a_secret_on_the_edge_of_a_window_is_masked_once():
    for shift in range(-30, 30):
        padding = b" " * ((1 << 16) + shift)
        assert without_secrets(padding + f"ghp_{RANDOM} x".encode()) == padding + b"ghp_[masked] x"


@given(
    st.lists(
        st.sampled_from([*SECRETS, "pm_" + RANDOM, "\\", '"', "\n", "-----BEGIN PRIVATE KEY-----"])
        | st.text()
    )
)
def test_json_inside_json_stays_valid(pieces):
    clean = without_secrets(json.dumps(json.dumps({"text": "".join(pieces)})).encode())
    assert list(json.loads(json.loads(clean))) == ["text"]
