"""`stageflow-eval import promptfoo`: a promptfoo configuration into suites."""
