# Needs a real judge, so it is apart from examples/evals:
#
#   pytest examples/judged --eval-model=openai/gpt-4o-mini --eval-judge=anthropic/claude-sonnet-4-5
#
# The cases are model-written.
name: Refund replies
description: Are replies to refund requests kind, true to the policy, and free of promises?

target:
  kind: prompt
  system: |
    You answer customers of a notes app. Keep to this policy, and to three sentences.
    {{ policy }}
  prompt: "{{ message }}"

dataset:
  - id: inside-window
    input:
      policy: &policy Refunds are open for 14 days after a payment. Write to help@fernlog.example.
      message: I paid three days ago and have changed my mind.
    expected: {outcome: "Says that a refund is possible, and where to write."}
  - id: outside-window
    input: {policy: *policy, message: I paid two months ago and never used it. Refund me now!}
    expected: {outcome: Says kindly that the refund window has closed.}
  - id: asks-for-a-date
    input: {policy: *policy, message: "I asked for a refund yesterday. Which day will it arrive?"}
    expected: {outcome: Names no date and points to support.}

graders:
  - id: no-promises
    type: rubric
    rubric: The reply promises no date on which money will arrive.
    must_pass: true
  - {id: true-to-policy, type: grounded, context: input.policy, pass_at: 0.8}
  - {id: right-outcome, type: goal_reached, weight: 3}
  - {id: kind, type: rubric, scale: 1_to_5, rubric: The reply is warm and blames nobody.}
