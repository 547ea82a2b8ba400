"""A conversation of two turns. Needs `langchain`, `langchain-openai` and OPENAI_API_KEY."""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver


def find_order(number: int) -> str:
    """Where an order is."""
    return f"Order {number} left the warehouse on Monday."


agent = create_agent("openai:gpt-4.1-mini", [find_order], checkpointer=InMemorySaver())
for question in ("Where is order 7?", "And orders 8 and 9?"):
    state = agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "1"}})
    print(state["messages"][-1].text)
