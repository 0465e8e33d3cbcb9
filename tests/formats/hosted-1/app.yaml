# The reply is a test server's, and no model's.
target:
  kind: python
  call: app.py:answer
  capture: true
dataset: [{id: c, input: Add 1 and 1.}]
defaults: {repeats: 1}
graders: [{type: tool_calls, must_call: [python]}]
