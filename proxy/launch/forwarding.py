"""`run --forward`: beside its base URLs, the command gets the forward proxy, as the same run."""

from pathlib import Path

from proxy.forward.environment import forwarded
from proxy.forward.routes import User
from proxy.launch import LaunchError
from proxy.launch.pointing import Launch
from proxy.launch.routing import Routing


def through_forward_proxy(launch: Launch, chosen: Routing) -> Launch:
    reply = chosen.server.request("POST", "/api/forward", bear=409)
    port = reply.json()
    if reply.is_error:
        raise LaunchError(port["detail"])
    user, relay_url = User(chosen.project, chosen.run_id), chosen.server.addresses.proxy_url
    try:
        environment = forwarded(launch.environment, port["url"], Path(port["ca_file"]), user, relay_url)
    except OSError as error:
        raise LaunchError(f"The command's certificate bundle cannot be made: {error}") from None
    return Launch(launch.argv, environment)
