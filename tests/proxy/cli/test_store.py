from typer.testing import CliRunner

from collector.store import Store
from proxy.cli import app


def compact(data_dir):
    result = CliRunner().invoke(app, ["compact", "--data-dir", str(data_dir)])
    return result.exit_code, result.output


def test_compact_needs_a_store_that_is_not_in_use(tmp_path):
    assert compact(tmp_path) == (1, f"loop-guard: There is no store in {tmp_path}.\n")
    with Store(tmp_path):
        code, output = compact(tmp_path)
    assert code == 1 and "in use" in output
    code, output = compact(tmp_path)
    assert code == 0 and "now takes" in output
