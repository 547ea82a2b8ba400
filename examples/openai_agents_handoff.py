"""A desk that hands the customer over to a specialist. Needs `openai-agents` and OPENAI_API_KEY."""

from agents import Agent, Runner, function_tool


@function_tool
def find_order(number: int) -> str:
    """Where an order is."""
    return f"Order {number} left the warehouse on Monday."


orders = Agent("orders", instructions="Look orders up.", tools=[find_order], model="gpt-4.1-mini")
desk = Agent(
    "desk", instructions="Pass each question to a specialist.", handoffs=[orders], model="gpt-4.1-mini"
)
print(Runner.run_sync(desk, "Where is order 7?").final_output)
