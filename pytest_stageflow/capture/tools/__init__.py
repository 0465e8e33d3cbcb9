"""What an app does to the outside besides asking a model: HTTP requests, and named functions.

- `options` has the key `capture.tools`, and finds the tool that a request belongs to.
- `requests` turns a request into the data by which it is shown and matched.
- `calls` is a tool's kind of call: live, held or replayed.
- `values` turns a function's arguments and result into a request and a response, and back.
"""
