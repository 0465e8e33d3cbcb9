# The replies and the shop's response are a test server's, and no model's.
target:
  kind: python
  call: app.py:answer
  capture: {tools: {note: {function: "app.py:note"}}}
dataset: [{id: c, input: Refund order 7.}]
defaults: {repeats: 1}
graders: [{type: contains, value: Refund}]
