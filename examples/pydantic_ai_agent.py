"""An agent with a typed answer. Needs `pydantic-ai` and OPENAI_API_KEY."""

from pydantic import BaseModel
from pydantic_ai import Agent


class Answer(BaseModel):
    text: str


agent = Agent("openai:gpt-4.1-mini", instructions="Look orders up.", output_type=Answer)


@agent.tool_plain
def find_order(number: int) -> str:
    """Where an order is."""
    return f"Order {number} left the warehouse on Monday."


print(agent.run_sync("Where is order 7?").output.text)
