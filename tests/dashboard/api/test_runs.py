import msgspec
import pytest

from collector.queries.run import run_detail
from collector.queries.runs import RunFilter, list_runs
from tests.support.scenes import stuck_run


def test_the_api_gives_the_json_that_the_queries_give_with_no_server(client, store):
    trace_id = stuck_run(store).trace_id
    run = client.get(f"/api/runs/{trace_id}").json()
    assert run == msgspec.to_builtins(run_detail(store, trace_id)) == client.get("/api/runs/last").json()
    assert client.get("/api/runs?project=p").json() == msgspec.to_builtins(list_runs(store, RunFilter()))
    assert [run[key] for key in ("state", "stop_reason", "steps", "cost_usd")] == [
        "stopped",
        "no_progress",
        9,
        0.0405,
    ]


def test_a_meter_has_the_limit_in_force_with_what_was_granted(client, store):
    scene = stuck_run(store, session="job~steps20")
    scene.event("resume", "human", granted_nusd=10**9, granted_steps=5)
    limits = {limit["key"]: limit["limit"] for limit in client.get("/api/runs/last/limits").json()}
    assert limits == {"run_budget_usd": 3, "max_steps": 25, "max_turn_steps": 500}


def test_a_hand_over_comes_in_both_forms(client, store):
    stuck_run(store)
    assert client.get("/api/runs/last/handoff").json()["goal"] == "Fix the test"
    markdown = client.get("/api/runs/last/handoff?format=markdown")
    assert (
        markdown.headers["content-type"].startswith("text/markdown") and "## Why it stopped" in markdown.text
    )


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/runs/" + "0" * 32, 404, "No run has the id"),
        ("/api/runs?sort=title;DROP", 422, "sort: "),
        ("/api/runs?offset=" + "9" * 30, 422, "offset: "),
        ("/api/runs?since=soon", 422, "since: "),
    ],
)
def test_bad_input_gets_one_line_that_names_it(client, path, status, words):
    reply = client.get(path)
    assert reply.status_code == status and words in reply.json()["detail"]


def test_every_json_route_has_a_typed_schema(client):
    schema = client.get("/api/openapi.json").json()
    for path, methods in schema["paths"].items():
        for route in methods.values():
            content = route["responses"]["200"].get("content", {})
            assert content.get("application/json", {"schema": "not JSON"})["schema"], path
    assert {"cost_usd", "spans", "findings"} <= set(schema["components"]["schemas"]["RunDetail"]["required"])
