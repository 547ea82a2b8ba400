"""The Anthropic SDK's own loop. Needs `anthropic` and ANTHROPIC_API_KEY."""

from anthropic import Anthropic, beta_tool


@beta_tool
def find_order(number: int) -> str:
    """Where an order is."""
    return f"Order {number} left the warehouse on Monday."


runner = Anthropic().beta.messages.tool_runner(
    model="claude-haiku-4-5",
    max_tokens=1024,
    tools=[find_order],
    messages=[{"role": "user", "content": "Where is order 7?"}],
)
print(runner.until_done().content[-1].text)
