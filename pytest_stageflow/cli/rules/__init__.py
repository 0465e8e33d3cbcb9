"""`stageflow-eval rules`: extract a prompt's rules, generate cases for them, and show them."""
