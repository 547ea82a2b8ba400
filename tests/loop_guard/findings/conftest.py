import pytest


@pytest.fixture(autouse=True)
def no_rule_fails(caplog):
    """A rule's fault is only logged, so a near miss would pass on one."""
    yield
    assert not [record for record in caplog.get_records("call") if record.name == "loop_guard.findings"]
