target: {kind: python, call: app.py:answer, capture: true}
dataset: [{id: hours, input: When are you open on Sundays?}]
graders: [{type: contains, value: "Sundays? (6)"}]
defaults: {repeats: 1}
