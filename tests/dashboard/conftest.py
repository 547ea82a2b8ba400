import pytest
from fastapi.testclient import TestClient

from collector.store import Store
from dashboard.app import create_app
from dashboard.control import Backtest
from loop_guard.config.file import PolicyFile


class FakeControl:
    """Gives what a test puts in it, and notes what it is told to do."""

    def __init__(self):
        self.meters, self.stops, self.held, self.acts = [], [], [], []
        self.result = Backtest(runs_tried=0, stops=[])

    async def budgets(self):
        return self.meters

    async def halts(self):
        return self.stops

    async def approvals(self):
        return self.held

    async def base_urls(self):
        return {"openai": "http://127.0.0.1:4100/openai/v1"}

    async def stop(self, *arguments):
        self.acts.append(("stop", *arguments))

    async def resume(self, *arguments):
        self.acts.append(("resume", *arguments))

    async def obstacle(self, stopped):
        return ""

    async def decide(self, id, approve, via):
        self.acts.append(("decide", id, approve, via))
        return any(held.id == id for held in self.held)

    async def policy_saved(self, via):
        self.acts.append(("policy_saved", via))

    async def backtest(self, project, config):
        self.acts.append(("backtest", project, config.policy(project)))
        return self.result


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "data") as opened:
        yield opened


@pytest.fixture
def control():
    return FakeControl()


@pytest.fixture
def policy_file(tmp_path):
    file = PolicyFile(tmp_path / "loop-guard.toml")
    file.path.write_text("# Ours.\n[projects.p]\nrun_budget_usd = 2  # enough\n")
    file.load()
    return file


@pytest.fixture
def stranger(store, policy_file, control):
    app = create_app(store, policy_file, control, "secret", read_token="reader")
    with TestClient(app, base_url="http://127.0.0.1:4101", follow_redirects=False) as client:
        yield client


@pytest.fixture
def client(stranger):
    stranger.headers["authorization"] = "Bearer secret"
    return stranger
