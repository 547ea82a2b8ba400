import os
import pty
import select
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.server import until

COUNTER = """
import os, select, signal, sys
def read():  # Python would sit on a signal that comes just before a blocking read
    while not select.select([0], [], [], 0.05)[0]:
        pass
    return input()
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"<interrupt>"))
print("<ready>", os.isatty(0), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
while (line := read()) != "end":
    if line == "suspend":
        os.kill(os.getpid(), signal.SIGSTOP)
    print(f"<did {line}>", flush=True)
sys.exit(5)
"""
PARENT = """
import fcntl, os, sys, termios
from proxy.launch.child import run_to_end
from proxy.launch.pointing import Launch
if os.isatty(0):
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
print("<code", run_to_end(Launch(sys.argv[1:], dict(os.environ))), end=">")
"""


def start(*command, before=(), **streams):
    return subprocess.Popen(
        [*before, sys.executable, "-c", PARENT, *command], start_new_session=True, **streams
    )


class Terminal:
    def __init__(self):
        self.fd, theirs = pty.openpty()
        self.process = start(sys.executable, "-c", COUNTER, stdin=theirs, stdout=theirs)
        self.text = ""
        os.close(theirs)

    def type(self, keys, expect):
        os.write(self.fd, keys.encode())
        while expect not in self.text:
            assert select.select([self.fd], [], [], 30)[0], self.text
            self.text += os.read(self.fd, 4096).decode()


@pytest.fixture
def terminal():
    terminal = Terminal()
    terminal.type("", "<ready> True True")
    yield terminal
    if terminal.process.poll() is None:
        os.killpg(terminal.process.pid, signal.SIGKILL)
    terminal.process.wait()
    os.close(terminal.fd)


def test_ctrl_c_reaches_the_command_once_and_it_decides(terminal):
    terminal.type("\x03", "<interrupt>")
    terminal.type("more\n", "<did more>")
    terminal.type("end\n", "<code 5>")
    assert terminal.text.count("<interrupt>") == 1


async def test_a_command_that_suspends_itself_gives_the_shell_its_terminal_back(terminal):
    terminal.type("suspend\n", "")
    await until(lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_STOPPED)
    terminal.process.send_signal(signal.SIGCONT)
    terminal.type("end\n", "<code 5>")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_for_us_alone_is_passed_on(number):
    with start("sh", "-c", "echo; exec sleep 30", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.send_signal(number)
        assert parent.stdout.read() == f"<code {-number}>".encode()


def test_what_nohup_ignores_stays_ignored():
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with start("sh", "-c", "kill -HUP $$", before=["nohup"], **pipes) as parent:
        assert parent.stdout.read() == b"<code 0>"
