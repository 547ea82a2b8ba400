"""What import, backtest, export and SQL cost. docs/data.md has the results.

python -m benchmarks.data FILE      each command on a file of transcripts
python -m benchmarks.data --length  one run of growing length
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = {
    "backtest": [
        "backtest",
        "--project=imported",
        "--set=max_tool_result_chars=1000",
        "--set=max_turn_steps=none",
    ],
    "export runs": ["export", "-o", "runs.jsonl"],
    "export spans": ["export", "spans", "-o", "spans.parquet"],
    "sql": ["sql", "SELECT name, count(*), sum(cost_usd) FROM spans GROUP BY name"],
}


def measure(folder, arguments):
    """CPU seconds and peak megabytes of one command, start-up included."""
    places = {"LOOP_GUARD_DATA_DIR": f"{folder}/data", "LOOP_GUARD_CONFIG": f"{folder}/policy.toml"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(
        [sys.executable, "-m", "proxy", *arguments], cwd=folder, env=os.environ | places, **quiet
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"loop-guard {' '.join(arguments)} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def every_command(label, file):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.toml").touch()
        commands = {"import": ["import", str(file.resolve())]} | COMMANDS
        print(label, *(f"{name}: {measure(folder, words)}" for name, words in commands.items()), sep=" | ")


def long_transcript(steps):
    messages = [{"role": "system", "content": "Read on."}, {"role": "user", "content": "Read the book."}]
    for step in range(steps):
        function = {"name": "read", "arguments": json.dumps({"page": step})}
        messages.append({"role": "assistant", "tool_calls": [{"id": f"c{step}", "function": function}]})
        messages.append(
            {"role": "tool", "tool_call_id": f"c{step}", "content": f"Line of page {step}.\n" * 100}
        )
    return {"model": "gpt-4o", "messages": messages}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("file", nargs="?", type=Path)
    which.add_argument("--length", action="store_true")
    if file := parser.parse_args().file:
        every_command(file.name, file)
        return
    with tempfile.TemporaryDirectory() as folder:
        for steps in (100, 1000, 10_000):
            file = Path(folder, "run.json")
            file.write_text(json.dumps(long_transcript(steps)))
            every_command(f"{steps:,} steps", file)


if __name__ == "__main__":
    main()
