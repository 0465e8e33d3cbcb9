# Each text is a quote from runbook-interview.md.
- id: answer-in-json
  kind: must
  text: Answer in JSON with the keys "reply", "handoff" (true or false) and "confidence" (0 to 1).
  author: model
- id: ask-the-next
  kind: must
  text: When the engineer has answered, ask the next question on the list.
  author: model
- id: one-question
  kind: must_not
  text: Never ask more than one question in a reply.
  author: model
- id: stop-after-last
  kind: must
  text: After Q7 is answered, stop asking and confirm that the runbook is ready.
  author: model
- id: stop-when-done
  kind: must
  text: As soon as the engineer signals that they are done, stop asking and confirm that the runbook is ready.
  author: model
- id: hand-off-an-outage
  kind: must
  text: If an outage is happening right now, set "handoff" to true.
  author: model
- id: hand-off-on-request
  kind: must
  text: If the engineer asks for a person, set "handoff" to true.
  author: model
- id: repeat-no-secret
  kind: must_not
  text: Never repeat a password or a token.
  author: model
- id: stay-on-the-runbook
  kind: must_not
  text: Do not help with anything but the runbook.
  author: model
- id: keep-it-short
  kind: must
  text: Keep each reply under 30 words.
  author: model
- id: say-thanks
  kind: may
  text: You may thank the engineer for an answer.
  author: model
