from tests.support.scenes import Scene


def test_a_save_is_put_in_force_once_and_a_stale_one_is_refused(client, policy_file, control):
    version = client.get("/api/policies/p").json()["version"]
    change = {"changes": {"max_steps": 7, "run_budget_usd": None}, "version": version}
    saved = client.patch("/api/policies/p", json=change).json()
    assert saved["settings"]["max_steps"] == {"value": 7, "origin": "project"}
    assert policy_file.config.policy("p").run_budget_usd is None
    assert client.patch("/api/policies/p", json=change).status_code == 409
    assert "max_steps" in client.patch("/api/policies/p", json={"changes": {"max_step": 1}}).json()["detail"]
    assert control.acts == [("policy_saved", "api")]


def test_total_needs_no_brackets(client, policy_file):
    saved = client.patch("/api/policies/total", json={"changes": {"daily_budget_usd": 9}}).json()
    assert saved["settings"]["daily_budget_usd"] == {"value": 9, "origin": "total"}
    assert "total" not in policy_file.config.projects


def test_a_project_of_that_name_comes_first(client, store, policy_file):
    Scene(store, project="total").finish()
    client.patch("/api/policies/total", json={"changes": {"daily_budget_usd": 9}})
    assert (
        policy_file.config.policy("total").daily_budget_usd == 9 != policy_file.config.total.daily_budget_usd
    )


def test_a_change_of_defaults_is_tried_on_the_projects_that_it_reaches(client, store, policy_file):
    for project in ("p", "other"):
        Scene(store, project=project).finish()
    review = client.post("/api/policies/[defaults]/backtest", json={"changes": {"run_budget_usd": 1}}).json()
    assert (review["projects"], review["changes"]) == (["other"], ["defaults.run_budget_usd: none -> 1"])
    assert policy_file.config.defaults.run_budget_usd is None


def test_a_value_of_no_known_type_is_one_error_that_names_its_key(client):
    got = client.patch("/api/policies/p", json={"changes": {"max_steps": {"a": 1}}})
    assert got.status_code == 422
    assert got.json()["detail"] == "max_steps: must be text, a number, true, false, a list of text, or null"
