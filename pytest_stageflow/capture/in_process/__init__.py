"""The interceptor for `python` targets: hooks on the HTTP clients that SDKs are built on.

- `hooks` puts them in place and takes them out.
- Each `for_*` module has the hooks for one client, or for functions, sockets, processes or files.
- `owners` knows whose code is running, and `carrying` follows it into threads and queues.
- `watcher` takes each request from a hook to the guard and the capture.
- `loop` is where the app's coroutines run, and `waits` shortens its back-off in a fault sweep.
"""
