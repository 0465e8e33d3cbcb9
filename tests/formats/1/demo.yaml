# The files beside this one were stored in format 1. Their replies are a test server's, not a model's.
id: demo
target:
  kind: agent
  model: {name: openai/gpt-4o-mini, api_base: "http://127.0.0.1:18765/v1"}
  instructions: Be polite.
  tools: {builtin: [Read, Write, Edit, Glob, Grep, Bash, read, write, edit, find, ls, grep, bash]}
rules: [{id: polite, text: Be polite.}]
dataset:
  - {id: a, input: good morning, rules: [polite], expected: {outcome: It greets., handoff: false}}
  - {id: b, input: {opening: good evening, goal: Be greeted.}, expected: Hello.}
defaults:
  repeats: 1
  judge: {name: openai/gpt-4o, api_base: "http://127.0.0.1:18765/v1"}
graders:
  - {id: tone, type: rubric, rubric: It is good.}
  - {type: rubric, rubric: It is good., scale: 1_to_5}
  - {type: goal_reached}
  - {type: grounded, context: input}
  - {type: pairwise}
  - {type: rule}
  - {type: regex, pattern: good}
