from importlib.metadata import version

from typer.testing import CliRunner

from proxy.cli import app


def test_the_version_needs_no_command():
    told = CliRunner().invoke(app, ["--version"])
    assert (told.exit_code, told.output) == (0, f"loop-guard {version('loop-guard')}\n")
