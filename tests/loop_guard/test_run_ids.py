from loop_guard.config.schema import Policy
from loop_guard.run_ids import named_trace_id, new_trace_id, tightened, with_limits


def test_limits_in_a_run_id_only_tighten():
    policy = Policy(run_budget_usd=2, max_steps=10)
    lower, higher = (tightened(policy, with_limits("x", *limits)) for limits in [(0.05, 3), (100, 300)])
    assert (lower.run_budget_usd, lower.max_steps) == (0.05, 3)
    assert higher == policy
    assert tightened(Policy(), with_limits("x", 100, None)).run_budget_usd == 100


def test_they_hold_in_a_project_that_only_observes_and_its_own_limits_do_not():
    policy = tightened(Policy(mode="observe", max_steps=2), with_limits("x", 5, None))
    assert (policy.mode, policy.run_budget_usd, policy.max_steps) == ("enforce", 5, None)


def test_ids_never_look_like_a_rate_limit():
    ids = [new_trace_id() for _ in range(3000)] + [named_trace_id("p", str(n)) for n in range(3000)]
    assert not [an_id for an_id in ids if "429" in an_id or len(an_id) != 32]
