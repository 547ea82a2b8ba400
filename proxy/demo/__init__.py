"""The demo: scripted agents and a scripted model, with the real proxy between them.

A `Script` says what the model asks for at each step and what each tool answers. `model` serves the one
side over HTTP and `agent` plays the other. Neither tells the proxy anything that a real agent would not:
runs, costs and stops are all its own work, and `stage` reads them back from the API.
"""
