"""Transcripts to import, and the command line on a data folder with no server."""

import json

from typer.testing import CliRunner

from proxy.cli import app
from tests.support.server import MODEL, PRICES


def transcript(*results, task="Tidy the garden.", answer="Done.", **fields):
    """One call of `dig` for each result."""
    messages = [{"role": "system", "content": "You garden."}, {"role": "user", "content": task}]
    for number, result in enumerate(results):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "dig", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    ending = [{"role": "assistant", "content": answer}] if answer else []
    return {"model": MODEL, "messages": messages + ending} | fields


def write_lines(path, *rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return str(path)


class Desk:
    def __init__(self, folder, policy=""):
        folder.mkdir(exist_ok=True)
        self.folder, self.data_dir, self.config = folder, folder / "data", folder / "loop-guard.toml"
        self.config.write_text(policy + PRICES)

    def run(self, *arguments):
        places = {"LOOP_GUARD_CONFIG": str(self.config), "LOOP_GUARD_DATA_DIR": str(self.data_dir)}
        return CliRunner().invoke(app, list(map(str, arguments)), env=places, catch_exceptions=False)

    def take_in(self, *rows, options=()):
        return self.run("import", write_lines(self.folder / "runs.jsonl", *rows), *options)

    def sql(self, query):
        result = self.run("sql", "--format", "jsonl", query)
        assert result.exit_code == 0, result.output
        return [tuple(json.loads(line).values()) for line in result.stdout.split("\n") if line]
