"""An app's own model calls and tools: seeing, pricing, storing and replaying them.

`trial.TrialCapture` is the core. It is handed raw HTTP requests, and does not know how they were
intercepted. Its docstring has the steps that an interceptor follows.

- `options` has the target key `capture`.
- `exchanges` has what passes between an interceptor and the core, and `jobs` carries it over.
- `app_calls` has the kinds of call that go through the pipeline, and `state` what they share.
- `slots` keeps a trial's calls within the run's limits.
- `history` keeps replayed and live turns apart where the server holds the conversation.
- `tools/` has the app's other requests and its named functions: live, held or replayed.
- `replay/` stores calls and finds them again.
- `steering` deletes a mutant's rule and replaces the model; `replacing` asks another provider.
- `marks` fingerprints the app's set-up for a baseline, and `prompts` reads it from a recording.
- `outputs` puts a trial's calls in its output.
- `placeholders` makes up API keys for a run that only replays.
- `in_process/` is the interceptor for `python` targets, and `gateway/` for `command` and `http`.
"""
