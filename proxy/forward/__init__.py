"""The forward proxy, for agents whose base URL cannot be changed.

It guards nothing itself. mitmproxy ends TLS for the hosts of known upstreams, and each request goes,
streamed both ways, to the relay's own port. All other traffic passes unread. No connection from here
may reach a known upstream, so a fault can break a call and cannot let one round the guards.

`front` owns the ports, `connection` decides what becomes of one client, `routes` maps hosts to upstreams,
and `environment` points a command here. Only `connection` and `interception` import mitmproxy.
"""

import sys
from importlib.util import find_spec

FOLDER = "forward"
"""In the data folder: the certificate authority, and the bundles that commands are given."""


class ForwardError(Exception):
    """One line that says why there is no forward proxy."""


def check_installed() -> None:
    install = "pip install '.[forward]' (in loop-guard's clone)"
    if sys.version_info < (3, 12):
        raise ForwardError(
            "The forward proxy needs Python 3.12 or later, and this loop-guard runs on 3.11. "
            f"In an environment with a later Python: {install}"
        )
    if find_spec("mitmproxy") is None:
        raise ForwardError(f"The forward proxy needs mitmproxy, which is an extra: {install}")
