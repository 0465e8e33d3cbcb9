"""An app's own model calls and tools: seeing, pricing, storing and replaying them.

The way of one request:

1. An interceptor finds it: `in_process/` for a `python` target, `gateway/` for another process.
2. `guard` lets allowed addresses by, drops telemetry, and refuses what cannot be replayed.
3. `trial.TrialCapture` decides what becomes of it. Start reading there. `exchanges` has the types
   that pass between it and an interceptor, and `state` what its calls share.
4. `steering` may edit a model call, and a `probe` may break any call on purpose.
5. It goes through the pipeline as one of the kinds in `app_calls` or `tools/`. Their base in
   `stored_call` has its keys and entry from `replay/`, and `slots` keeps the run's limits.
6. When the app has answered, `outputs` puts the calls in its output, and `sent` notes its prompts.

`options` has the target key `capture`, `addresses` says what a host is, `placeholders` makes up API
keys for a replay, and `history` keeps apart the replayed and live turns that a server remembers.
"""
