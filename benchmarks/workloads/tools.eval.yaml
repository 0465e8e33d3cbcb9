target:
  kind: python
  call: timed_tools.py:answer
  capture:
    verify: false # the replay's times would replace the live ones
    tools: {order: {request: "POST /orders"}}

dataset: cases.csv

defaults: {repeats: 1}

graders:
  - {type: contains, value: done}
