"""What `loop-guard run` needs to put one command behind the proxy.

`standby` finds a server or starts one, and `leases` tells that server who still needs it. `pointing`
gives the command's arguments and environment; it asks `routing` for each base URL, which asks the
server's side, `lending`. `child` runs the command and leaves it the terminal.
"""


class LaunchError(Exception):
    """One line that says why the command was not started."""
