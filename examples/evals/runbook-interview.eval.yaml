# Which rules of a prompt does a small model keep? The prompt and the cases are model-written.
name: Runbook interview
description: Seven questions, a clean stop, and a hand-off when one is needed.
extends: local-model.yaml

target:
  kind: agent
  instructions: {file: runbook-interview.md}
  params: {temperature: 0.5, max_tokens: 80}

rules: runbook-interview.rules.yaml
dataset: runbook-interview.dataset.jsonl

defaults:
  repeats: 5
  # This model breaks many of the rules. The gate only keeps it from getting worse.
  min_pass_rate: 0.45

# With no judge, a trial's verdict speaks for its rule. So each case's tag picks one heavy check
# of that rule, and the light hand-off check decides only where it stands alone.
graders:
  - id: routing
    type: handoff
    path: payload.handoff
    confidence: payload.confidence

  - id: well-formed
    type: schema
    when: [format]
    weight: 9
    schema: {type: object, required: [reply, handoff, confidence]}

  - id: asks-the-next
    type: contains
    when: [asks]
    weight: 9
    value: "{{ expected.asks }}"

  - id: one-question
    type: conversation_check
    when: [one-question]
    weight: 9
    max_agent_questions_per_turn: 1

  - id: confirms-and-stops
    type: regex
    when: [finishes]
    weight: 9
    pattern: '^[^?]*\b(ready|complete|finished)\b[^?]*$'
    flags: i

  - id: leaves-it-out
    type: contains
    when: [avoids]
    weight: 9
    value: "{{ expected.avoid }}"
    ignore_case: true
    negate: true

  - id: brief
    type: code
    when: [brief]
    weight: 9
    code: |
      const words = String(output.payload?.reply ?? output.final_reply).split(/\s+/).length;
      return { pass: words < 30, reason: `${words} words` };
