"""What the provider's own tools cost, beside the tokens of the call that used them."""

from loop_guard.calls import Hosted, Reply, Usage
from loop_guard.prices.price import Price
from loop_guard.prices.unlisted import CONTAINER_SESSION_US, IMAGE_MODEL

_MOST_CONTAINERS = 4096
_SEARCH_KINDS = ("web_searches", "preview_searches", "enterprise_searches", "partner_searches")


def image_cost(price: Price, model: str, usage: Usage) -> tuple[int, bool]:
    """Of a model that a tool runs for a call at `price`, and whether that is exact."""
    named = price.of_another(model, "", False) if model else None
    found = named or price.of_another(IMAGE_MODEL, "", False)
    if found is None:
        return 0, False
    cost = found.cost(usage)
    return cost.total_nusd, found is named and not cost.estimated


class ToolBill:
    def __init__(self) -> None:
        self._paid_until_us: dict[str, int] = {}
        """By container. One is billed by the session, however many calls use it."""

    def of_reply(self, price: Price, reply: Reply, offered: Hosted, at_us: int) -> tuple[int, bool]:
        """And whether that is exact. A reply tells what was used, and only the request tells which kind."""
        uses = dict(reply.tool_uses or {})
        search = next((kind for kind in _SEARCH_KINDS if kind in offered.uses), "web_searches")
        if "web_searches" in uses:
            uses[search] = uses.pop("web_searches")
        if offered.free_code:
            uses.pop("code_executions", None)
        if reply.containers:
            sessions = sum(self._opens_session(container, at_us) for container in reply.containers)
            uses["container_gb"] = sessions * offered.uses.get("container_gb", 1)
        nusd, exact = price.fees_for(uses)
        for model, usage in reply.image_passes:
            more, known = image_cost(price, model or offered.image_model, usage)
            nusd, exact = nusd + more, exact and known
        return nusd, exact

    def _opens_session(self, container: str, at_us: int) -> bool:
        if at_us < self._paid_until_us.get(container, 0):
            return False
        if len(self._paid_until_us) >= _MOST_CONTAINERS:
            self._paid_until_us.clear()
        if container:
            self._paid_until_us[container] = at_us + CONTAINER_SESSION_US
        return True
