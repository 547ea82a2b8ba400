"""The JSON API. A route's return type is its OpenAPI schema, and its docstring its description."""
