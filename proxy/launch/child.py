"""Runs the command as if the shell had: same terminal, same process group, same open files."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

from proxy.launch.pointing import Launch

_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGTSTP", "SIGBREAK")
_FROM_ELSEWHERE = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run_to_end(launch: Launch) -> int:
    """The exit code, or minus the signal that ended it. Raises `OSError` when it cannot be started."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object = None) -> None:
        if child is None:
            early.append(number)
        # The terminal has sent these to the command too, and many take a second Ctrl-C as "quit".
        elif signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _in_foreground():
            os.kill(child.pid, number)

    with ExitStack() as stack:
        for name in _FROM_THE_KEYBOARD + _FROM_ELSEWHERE:
            # What `nohup` had us ignore, the command must inherit as ignored.
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        program = shutil.which(launch.argv[0])  # on Windows, npm's commands end in .cmd
        child = subprocess.Popen(launch.argv, executable=program, env=launch.environment, close_fds=False)
        for number in early:
            child.send_signal(number)
        return _wait(child)


def _wait(child: subprocess.Popen[bytes]) -> int:
    if sys.platform == "win32":
        return child.wait()
    while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
        # The shell watches only us, and a full-screen program suspends only itself.
        if _in_foreground() or os.WSTOPSIG(status) != signal.SIGSTOP:
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(child.pid, signal.SIGCONT)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
