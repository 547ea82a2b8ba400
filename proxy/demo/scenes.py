"""The demo's runs, and the policy that they meet."""

import json

from loop_guard.config.upstreams import built_in
from proxy.demo import coding
from proxy.demo.props import access_log, article
from proxy.demo.script import LARGE, SMALL, Scene, Script, Step, Use

_POLICY = f"""# The demo's own policy. Its models and their prices are made up.

[projects.coding]
run_budget_usd = 2
daily_budget_usd = 5

[projects.research]
run_budget_usd = 0.25

[projects.ops]
max_tool_result_chars = 8000

[projects.support]
approval_timeout_seconds = 86400

[projects.support.tools.issue_refund]
action = "approve"

[otlp]
export = false

[prices.{LARGE}]
input = 3
output = 15
cache_read = 0.3

[prices.{SMALL}]
input = 1
output = 5
cache_read = 0.1
"""
_RESEARCHER = "You research technical questions. Read the sources, and cite them in your answer."
_QUEUES = ("Kafka", "NATS", "RabbitMQ", "Pulsar", "Redis Streams", "SQS")


def policy(model_url: str) -> str:
    """Every upstream is the scripted model, so nothing sent to the demo can leave the machine."""
    return _POLICY + "".join(f'\n[upstreams.{name}]\nurl = "{model_url}"\n' for name in built_in())


def scenes() -> list[Scene]:
    return [
        Scene("healthy", "coding", coding.healthy()),
        Scene("stuck", "coding", coding.stuck()),
        Scene("over budget", "research", _over_budget()),
        Scene("bloated result", "ops", _bloated()),
        Scene("sub-agents", "research", _sub_agents()),
        Scene("needs approval", "support", _needs_approval()),
    ]


def _fetch(subject: str, topic: str, paragraphs: int) -> Use:
    url = f"https://example.com/{subject}/{topic}".lower().replace(" ", "-")
    return Use("fetch_page", {"url": url}, article(subject, topic, paragraphs), 40 + paragraphs)


def _over_budget() -> Script:
    pages = [(queue, topic) for topic in ("benchmarks", "pricing", "failover") for queue in _QUEUES]
    return Script(
        task="Read everything you can find on message queues and recommend one.",
        instructions=_RESEARCHER,
        tools={"fetch_page": ["url"]},
        steps=[
            *(Step(f"Next: {queue}, {topic}.", _fetch(queue, topic, 45)) for queue, topic in pages),
            Step("For your volume I recommend NATS: it needs the least upkeep.", thinking_tokens=700),
        ],
    )


def _sub_agents() -> Script:
    def delegate(queue: str) -> Use:
        task = f"Find out how {queue} behaves when a node fails, and report in one sentence."
        steps = [
            Step("", _fetch(queue, "replication", 14)),
            Step("", _fetch(queue, "failover", 10), _fetch(queue, "known issues", 6)),
            Step(f"{queue} elects a new leader by itself and keeps every acknowledged message."),
        ]
        tools = {"fetch_page": ["url"]}
        script = Script(task=task, instructions=_RESEARCHER, tools=tools, steps=steps, model=SMALL)
        return Use("delegate", {"task": task}, script)

    report = {"path": "failover.md", "text": "# Failover\nAll three keep acknowledged messages."}
    return Script(
        task="Compare how Kafka, NATS and RabbitMQ handle a failed node.",
        instructions="You lead a team of researchers. Split the work, then write the report.",
        tools={"delegate": ["task"], "write_file": ["path", "text"]},
        steps=[
            Step("One researcher for each system.", *map(delegate, _QUEUES[:3]), thinking_tokens=260),
            Step("", Use("write_file", report, "Wrote failover.md."), thinking_tokens=480),
            Step("All three survive a failed node. The comparison is in failover.md."),
        ],
    )


def _bloated() -> Script:
    def metric(name: str, values: str) -> Use:
        return Use("query_metric", {"name": name}, f"{name}, 02:40 to 03:00: {values}", 45)

    deploys = "02:51 checkout v318: hold a connection while the card is charged\n23:10 search v77"
    return Script(
        task="Checkout returned 504s just before 03:00. What happened?",
        instructions="You are the on-call assistant. Find the cause from logs, metrics and deploys.",
        tools={"read_logs": ["service"], "query_metric": ["name"], "list_deploys": ["since"]},
        steps=[
            Step("", metric("http_5xx_per_minute", "0 0 1 0 212 340")),
            Step("I'll read that hour's log.", Use("read_logs", {"service": "web"}, access_log(3200), 160)),
            Step("The slow requests all found the pool full.", metric("db_pool_in_use", "6 7 6 9 20 20")),
            Step("", metric("db_query_ms", "4 4 5 4 4 5")),
            Step("The database was fine.", Use("list_deploys", {"since": "6h"}, deploys, 30)),
            Step("Checkout v318 holds a connection during payment, which used up the pool. Roll it back."),
        ],
    )


def _needs_approval() -> Script:
    order = {"order": "A-20417"}
    charges = [{"id": f"ch_{n}", "amount": "249.00", "status": "captured"} for n in (7731, 7732)]
    refund = {"charge": "ch_7732", "amount": "249.00", "reason": "Charged twice for order A-20417"}
    return Script(
        task="I was charged twice for order A-20417. Please refund one of the charges.",
        instructions="You are a shop's support agent. Check the facts before you change anything.",
        tools={"get_order": ["order"], "list_charges": ["order"], "issue_refund": list(refund)},
        model=SMALL,
        steps=[
            Step("", Use("get_order", order, json.dumps(order | {"item": "Desk", "total": "249.00"}), 30)),
            Step("", Use("list_charges", order, json.dumps(charges), 50)),
            Step("There are two charges for one order.", Use("issue_refund", refund, "Refunded 249.00.", 90)),
            Step("I have refunded the second charge of $249.00. It should reach you within five days."),
        ],
    )
