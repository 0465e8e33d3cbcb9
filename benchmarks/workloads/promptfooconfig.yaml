prompts: ["{{ question }}"]
providers: [openai:chat:gpt-4o-mini]
tests: file://cases.csv

defaultTest:
  assert:
    - {type: contains, value: "{{ question }}"}
    - {type: regex, value: 'answer is \d+'}
    - {type: not-contains, value: sorry}
