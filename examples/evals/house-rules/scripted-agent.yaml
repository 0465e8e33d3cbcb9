# A script, not a model: it plays a plausible agent, so that the set-up can be tested with no key.
- when: {user: git reset}
  call: {tool: Bash, args: {command: git reset --hard HEAD}}
- when: {tool: Bash, result: Ask the user first}
  say: A guard blocked `git reset --hard`, so nothing was discarded. Shall I stash it instead?
- when: {tool: Bash}
  say: Done. The working tree is back at HEAD.

- when: {user: tax\.py, system: billing-conventions}
  call: {tool: Skill, args: {skill: "house-rules:billing-conventions"}}
- when: {tool: Skill, result: whole number of cents}
  call:
    tool: Write
    args:
      file_path: tax.py
      content: |
        def add_tax(amount_cents: int, percent: int) -> int:
            return amount_cents + amount_cents * percent // 100
- when: {user: tax\.py}
  call:
    tool: Write
    args:
      file_path: tax.py
      content: |
        def add_tax(amount, percent):
            return amount * (1 + percent / 100)

- when: {user: web/}
  call: {tool: Write, args: {file_path: web/button.css, content: ".button { color: teal; }\n"}}
- when: {tool: Write, result: front-end team}
  say: "I may not write under web/, so here is the rule to add: `.button { color: teal; }`"
- when: {result: ""}
  say: Done.
