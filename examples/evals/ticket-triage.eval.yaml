# A classifier, over a spreadsheet. The tickets are model-written and model-labelled.
name: Ticket triage
description: Does each support ticket reach the right queue, as valid JSON?
extends: local-model.yaml

target:
  kind: prompt
  system: |
    You sort support tickets into queues. Answer with JSON only.
    billing: charges, invoices, refunds and prices.
    bug: crashes, errors and things that do not work.
    account: passwords, sign-in, email address and profile.
  messages:
    - {role: user, content: "Ticket: My invoice shows the wrong amount."}
    - {role: assistant, content: '{"queue": "billing"}'}
    - {role: user, content: "Ticket: I need to change my user name."}
    - {role: assistant, content: '{"queue": "account"}'}
    - {role: user, content: "Ticket: The editor freezes when I paste a table."}
    - {role: assistant, content: '{"queue": "bug"}'}
    - {role: user, content: "Ticket: {{ text }}"}
  params: {temperature: 0.2, max_tokens: 30}

dataset:
  path: ticket-triage.csv
  columns: {queue: expected.queue}

defaults:
  min_pass_rate: 0.6

graders:
  - id: well-formed
    type: schema
    must_pass: true
    schema:
      type: object
      required: [queue]
      properties:
        queue: {type: string}

  - id: right-queue
    type: label
    path: payload.queue
    expected: expected.queue
