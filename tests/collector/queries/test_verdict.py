from collector.queries.run import run_head
from tests.support.scenes import Scene, stuck_run


def said(scene):
    return run_head(scene.store, scene.trace_id).verdict


def test_a_stop_gives_its_step_cause_and_cost(store):
    assert said(stuck_run(store)) == (
        "Stopped at step 9. `test` gave the same output 4 times from step 3. The 4 steps at fault cost $1.84."
    )
    scene = stuck_run(store)
    scene.event("stop", "no_progress", "Stuck.", steps=(7, 8, 9), cost_nusd=10**9)
    assert said(scene).endswith("Stuck. Steps 7 to 9 cost $1.00.")


def test_an_inexact_cost_is_never_given_as_exact(store):
    assert said(Scene(store).finish()) == "Finished after 1 step and $0.0045."
    assert said(Scene(store).finish(usage_estimated=True)) == "Finished after 1 step and about $0.0045."
    assert said(Scene(store).finish(cost_nusd=None)) == "Finished after 1 step."
    assert "$0.0045 (not counting 1 unpriced call)" in said(Scene(store).finish().finish(cost_nusd=None))


def test_other_ends(store):
    failed, observed, old = Scene(store), Scene(store), Scene(store, ago_s=86400)
    failed.no_step(outcome="error", status=500, error="Overloaded")
    observed.step("read")
    observed.event("would_stop", "max_steps", "Too many.")
    old.step("read")
    assert said(failed) == "Failed after 0 steps. Overloaded"
    assert said(observed.finish()).endswith("It would have been stopped at step 1. Too many.")
    assert said(old).startswith("Abandoned after 1 step")
