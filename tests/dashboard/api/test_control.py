import pytest

from dashboard.control import Refused
from tests.support.scenes import stuck_run


def test_each_act_reaches_the_proxy_with_its_scope_and_its_source(client, store, control, policy_file):
    policy_file.set("p", {"max_steps": 5})
    trace_id = stuck_run(store).trace_id
    client.post(f"/api/runs/{trace_id}/stop")
    client.post(f"/api/runs/{trace_id[:8]}/resume")
    client.headers["x-loop-guard-via"] = "cli"
    client.post(f"/api/runs/{trace_id}/resume", json={"granted_usd": 0.5, "granted_steps": 3})
    client.post("/api/projects/Team/A/stop")
    client.post("/api/everything/resume")
    assert control.acts == [
        ("stop", trace_id, "p", "api"),
        ("resume", trace_id, "p", "api", 0, 0),
        ("resume", trace_id, "p", "cli", 500_000_000, 3),
        ("stop", "", "team/a", "cli"),
        ("resume", "", "", "cli"),
    ]


@pytest.mark.parametrize("grant", ['{"granted_usd": -1}', '{"granted_usd": NaN}', '{"usd": 1}', "{"])
def test_a_bad_grant_resumes_nothing(client, store, control, grant):
    stuck_run(store)
    reply = client.post("/api/runs/last/resume", content=grant, headers={"content-type": "application/json"})
    assert (reply.status_code, control.acts) == (422, [])


def test_what_the_proxy_refuses_is_explained(client, control):
    async def refuse(*_):
        raise Refused("Resume everything first.")

    control.resume = refuse
    reply = client.post("/api/projects/p/resume")
    assert (reply.status_code, reply.json()) == (409, {"detail": "Resume everything first."})
    assert client.post("/api/approvals/gone/approve").status_code == 404
