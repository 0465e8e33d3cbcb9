"""The interceptor for other processes: a loopback server that their base-URL variables point at.

- `upstreams` says where each variable leads, and writes a program's variables.
- `keys` keeps an app's key from a host that it was not meant for.
- `server` is the server. It imports aiohttp, so import it only when a program is about to run.
- `proxy` refuses, on a replay, what a program or a function's child sends anywhere else.
- `routing` ties the calls of a service, which serves many trials, to one of them.
"""
