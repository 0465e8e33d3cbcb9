target: {kind: python, call: "app.py:answer", capture: true}
dataset: [{id: fee, input: "What is the fee for a return?"}]
graders: [{type: contains, value: $5}]
