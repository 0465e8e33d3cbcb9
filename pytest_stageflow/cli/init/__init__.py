"""`stageflow-eval init`, and what it writes."""
