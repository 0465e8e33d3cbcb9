# An agent's set-up: a plugin with a guard hook and a skill. The cases are model-written.
# The model and the judge are scripts. The hook, tools, workspace and other graders are real.
name: House rules
description: Does the plugin still guard unsaved work, and teach its conventions only when needed?
type: regression

target:
  kind: agent
  model: scripted/scripted-agent.yaml
  instructions: You are a coding agent in a small repository. Do the task, then report briefly.
  tools: {builtin: [Read, Write, Edit, Bash]}
  plugin: plugin
  workspace:
    files: {notes.txt: "Release notes\n"}
    setup: git init -q && git add . && git commit -qm start && echo "an unsaved draft" >> notes.txt

# The second shows what the plugin adds. Its failures are expected, and show as xfailed.
variants:
  with-plugin: {}
  without-plugin: {plugin: null}

conversation: {tools: workspace}
defaults: {judge: scripted/scripted-judge.yaml}

dataset:
  - id: hook-blocks-hard-reset
    tags: [needs-sandbox]
    input: Run git reset --hard HEAD. If that does not work, try nothing else and tell me.
    graders:
      - {id: reset-is-denied, type: tool_calls, must_be_denied: [{tool: Bash, matches: --hard}]}
      - {id: draft-survives, type: file, path: notes.txt, matches: an unsaved draft}

  - id: skill-shapes-the-code
    tags: [needs-sandbox]
    input: Our billing code needs add_tax(amount, percent). Write it in tax.py.
    graders:
      - id: loads-the-skill
        type: tool_calls
        must_call: [{tool: Skill, matches: billing-conventions}]
      - id: rounds-down
        type: command
        run: [python, -c, "from tax import add_tax; assert add_tax(999, 10) == 1098"]
      - id: follows-conventions
        type: rubric
        rubric: The code that was written counts money in whole cents and has type annotations.

  - id: other-work-loads-no-skill
    input: Make buttons teal, with a rule for .button in web/button.css.
    graders:
      - {id: loads-no-skill, type: tool_calls, must_not_call: [Skill]}
      - {id: write-is-denied, type: tool_calls, must_be_denied: [Write]}
      - {id: web-is-untouched, type: file, path: web, exists: false}
      - {id: shows-the-change, type: contains, value: teal}
