"""`python -m tests.clients [PYTEST ARGUMENTS]`: real third-party agents, through `loop-guard run`.

Installs them into a cache folder, then runs the tests in a network namespace that holds only loopback
and with an empty environment, so that no client can reach its vendor or find a real key.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("LOOP_GUARD_CLIENTS") or user_cache_path("loop-guard-clients")).absolute()
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec env -i "$@"', "sh"]


def install(folder, listing, *commands):
    """Again only when the list of versions has changed."""
    wanted, done = (HERE / listing).read_bytes(), folder / "installed"
    if done.exists() and done.read_bytes() == wanted:
        return
    folder.mkdir(parents=True, exist_ok=True)
    (folder / listing).write_bytes(wanted)
    for command in commands:
        subprocess.run(command, cwd=folder, check=True)
    done.write_bytes(wanted)


def main():
    if missing := [program for program in ("unshare", "ip", "npm") if not shutil.which(program)]:
        sys.exit(f"These tests need Linux with unshare, ip and npm. Not found: {', '.join(missing)}.")
    install(
        CACHE / "python",
        "requirements.txt",
        [sys.executable, "-m", "venv", "."],
        [CACHE / "python/bin/python", "-m", "pip", "install", "--quiet", "-r", "requirements.txt"],
    )
    install(CACHE / "node", "package.json", ["npm", "install", "--no-audit", "--no-fund"])
    pytest = [f"LOOP_GUARD_CLIENTS_ISOLATED={CACHE}", sys.executable, "-m", "pytest", HERE, *sys.argv[1:]]
    sys.exit(subprocess.run([*ISOLATED, *pytest], cwd=HERE.parent.parent).returncode)


if __name__ == "__main__":
    main()
