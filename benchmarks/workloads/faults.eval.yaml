target:
  kind: python
  call: five_calls.py:answer
  capture: true

dataset: cases.csv

defaults: {repeats: 1}

graders:
  - {type: contains, value: "{{ question }}"}
