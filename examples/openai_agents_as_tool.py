"""A desk that asks a sub-agent. Needs `openai-agents` and OPENAI_API_KEY."""

from agents import Agent, Runner, function_tool


@function_tool
def find_order(number: int) -> str:
    """Where an order is."""
    return f"Order {number} left the warehouse on Monday."


orders = Agent("orders", instructions="Look orders up.", tools=[find_order], model="gpt-4.1-mini")
# By default a tool's failure goes to the model as text, and the desk would call once more after a stop.
ask_orders = orders.as_tool("ask_orders", "Ask about an order.", failure_error_function=None)
desk = Agent("desk", instructions="Answer the customer.", tools=[ask_orders], model="gpt-4.1-mini")
print(Runner.run_sync(desk, "Where is order 7?").final_output)
