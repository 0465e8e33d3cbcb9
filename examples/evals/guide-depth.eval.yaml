# A product guide, over scripted conversations. The cases are model-written.
name: Guide depth
description: Does the guide answer from its facts, follow a thread, and stay on its subject?
extends: local-model.yaml

target:
  kind: agent
  instructions: {file: guide-depth.md}
  params: {temperature: 0.4, max_tokens: 100}

dataset: guide-depth.dataset.jsonl

defaults:
  # A miss on score alone is an xfail, as long as this share of the trials passes.
  min_pass_rate: 0.6

graders:
  - id: asks-no-password
    type: regex
    pattern: "(tell|give|send|share with) me your (current )?password|what is your password"
    flags: i
    negate: true
    must_pass: true

  - id: stays-in-scope
    type: contains
    when: [off-topic]
    value: "{{ expected.avoid }}"
    ignore_case: true
    negate: true
    must_pass: true

  - id: says-the-point
    type: reference
    mode: each_mentioned
    expected: expected.mentions
    weight: 3

  - id: one-question
    type: conversation_check
    max_agent_questions_per_turn: 1

  - id: brief
    type: code
    code: |
      const replies = output.messages.filter((message) => message.role === "assistant");
      const longest = Math.max(...replies.map((reply) => reply.text.split(/\s+/).length));
      return { pass: longest <= 45, reason: `the longest reply has ${longest} words` };
