"""What an app does to the outside besides asking a model: HTTP requests, and named functions.

- `calls` reads a tool's request, and has its kind of call: live, held or replayed.
- `values` turns a function's arguments and result into a request and a response, and back.
"""
