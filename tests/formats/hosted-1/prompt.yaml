# The reply is a test server's, and no model's.
target:
  kind: prompt
  model: {name: litellm_proxy/team, api_base: "http://127.0.0.1:38903/v1", client: direct}
  prompt: "{{ input }}"
dataset: [{id: c, input: Add 1 and 1.}]
defaults: {repeats: 1}
graders: [{type: tool_calls, must_call: [python]}]
