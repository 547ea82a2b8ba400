from pathlib import Path

import certifi

from proxy.forward.environment import forwarded
from proxy.forward.routes import User


def test_each_bundle_keeps_what_the_command_trusted_and_nothing_goes_round(tmp_path):
    for name in ("ours", "theirs", "node"):
        (tmp_path / name).write_text(f"<{name}>")
    had = {
        "REQUESTS_CA_BUNDLE": str(tmp_path / "theirs"),
        "NODE_EXTRA_CA_CERTS": str(tmp_path / "node"),
        "no_proxy": "*",
    }
    arguments = "http://127.0.0.1:2", tmp_path / "ours", User("a b", "r~steps1"), "http://127.0.0.1:1"
    now = forwarded(had, *arguments)
    assert Path(now["REQUESTS_CA_BUNDLE"]).read_text() == "<theirs>\n<ours>"
    assert Path(now["NODE_EXTRA_CA_CERTS"]).read_text() == "<node>\n<ours>"
    usual = Path(now["SSL_CERT_FILE"]).read_bytes()
    assert Path(certifi.where()).read_bytes() in usual and usual.endswith(b"<ours>")
    assert now["no_proxy"] == now["NO_PROXY"] == "127.0.0.1:1"
    assert now["https_proxy"] == now["HTTPS_PROXY"] == "http://a%2520b+r~steps1:x@127.0.0.1:2"
    assert forwarded(now, *arguments) == now
