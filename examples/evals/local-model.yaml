# Shared by the example suites. Their recordings hold what this model really answered.
defaults:
  model: local/HuggingFaceTB/SmolLM2-360M-Instruct
  repeats: 2
