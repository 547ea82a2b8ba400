"""An agent that acts by writing code. Needs `smolagents[openai]` and OPENAI_API_KEY.

With the argument `tools` it makes tool calls in place of code.
"""

import sys

from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool


@tool
def find_order(number: int) -> str:
    """Where an order is.

    Args:
        number: The order's number.
    """
    return f"Order {number} left the warehouse on Monday."


kind = ToolCallingAgent if sys.argv[1:] == ["tools"] else CodeAgent
print(kind(tools=[find_order], model=OpenAIModel("gpt-4.1-mini")).run("Where is order 7?"))
