import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import genai_prices
import pytest
from genai_prices.data import providers
from typer.testing import CliRunner

from loop_guard.config.schema import Upstream
from loop_guard.prices import PRICE_FILE, PriceBook
from proxy.cli import app


def published(input_mtok=7, count=None):
    count = count or sum(len(provider.models) for provider in providers) // 2 + 1
    prices = {"input_mtok": input_mtok, "output_mtok": 9, "unit_of_the_future": 1}
    models = [{"id": f"new-{n}", "match": {"equals": f"new-{n}"}, "prices": prices} for n in range(count)]
    provider = {"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": models}
    return json.dumps({"units": {}, "providers": [provider]}).encode()


@pytest.fixture
def run(tmp_path):
    (tmp_path / "policy.toml").write_text("[prices.mine]\ninput = 3\noutput = 15\n")
    env = {"LOOP_GUARD_CONFIG": str(tmp_path / "policy.toml"), "LOOP_GUARD_DATA_DIR": str(tmp_path)}
    return lambda *arguments: CliRunner().invoke(app, ["prices", *arguments], env=env | {"no_proxy": "*"})


@pytest.fixture
def update(run):
    def serve_once(body, status=200):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(body)

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            Thread(target=server.handle_request, daemon=True).start()
            return run("update", "--url", f"http://127.0.0.1:{server.server_port}/prices")

    return serve_once


def test_a_listed_model_shows_its_bands_and_source(run):
    text = run("gpt-5.6-sol").stdout
    assert f"genai-prices {genai_prices.__version__}" in text
    assert "input > 272,000" in text
    standard, long = next(line.split()[1:] for line in text.splitlines() if line.startswith("input "))
    assert float(long) == 2 * float(standard)


def test_an_override_names_the_policy_file(run, tmp_path):
    report = json.loads(run("mine", "--json").stdout)
    assert (report["source"], report["origin"]) == ("override", str(tmp_path / "policy.toml"))
    assert report["usd_per_million_tokens"][0]["output"] == 15


def test_an_unknown_model_gets_the_lines_that_price_it(run):
    result = run("never-heard-of-it")
    assert result.exit_code == 1
    assert '[prices."never-heard-of-it"]' in result.stderr


def test_an_update_reaches_the_command_and_a_book_in_use(run, update, tmp_path):
    book, upstream = PriceBook({}, tmp_path / PRICE_FILE), Upstream(url="", provider="openai")
    assert book.find(upstream, "new-1", 0) is None
    assert update(published()).exit_code == 0
    assert "downloaded" in run("new-1").stdout
    book.warm()
    assert book.find(upstream, "new-1", 0).worst_case(1, "") == (7000, 9000)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"<html>Sign in</html>", 200),
        (b'{"error": "none"}', 200),
        (published(), 503),
        (published()[:-50], 200),
        (published(count=3), 200),
        (published(input_mtok=-1), 200),
        (published().replace(b'"equals"', b'"sounds_like"'), 200),
        (published().replace(b'"equals": "', b'"regex": "('), 200),
    ],
    ids=["html", "other", "503", "cut", "few", "negative", "clause", "regex"],
)
def test_a_bad_download_replaces_nothing(update, tmp_path, body, status):
    (tmp_path / PRICE_FILE).write_text("as it was")
    result = update(body, status)
    assert result.exit_code == 1
    assert "unchanged" in result.stderr
    assert (tmp_path / PRICE_FILE).read_text() == "as it was"


def test_an_upgrade_ends_the_use_of_a_download(run, update, monkeypatch):
    update(published())
    monkeypatch.setattr(genai_prices, "__version__", "99.0")
    result = run("gpt-4o")
    assert "genai-prices 99.0" in result.stdout
    assert "upgraded" in result.stderr


def test_a_damaged_download_gives_way_to_the_bundled_list(run, tmp_path):
    (tmp_path / PRICE_FILE).write_text("{")
    result = run("gpt-4o")
    assert result.exit_code == 0
    assert "not in use" in result.stderr
