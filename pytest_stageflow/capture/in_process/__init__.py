"""The interceptor for `python` targets: hooks on the HTTP clients that SDKs are built on.

- `owners` knows whose code is running, and `carrying` follows it into threads and queues.
- `origins` finds the user's line that led to a request.
- `watcher` takes each request from a hook to the guard and the capture.
- `hooks` puts the patches in place and takes them out.
- `loop` is where the app's coroutines run.
- Each `for_*` module has the patches for one client, or for sockets, processes or files.
"""
