"""All that is particular to promptfoo: `importer/` writes suites, and `runtime/` runs its code.

No built-in grader or target imports this package. The engine registers `builtin.py`, and gives
`runtime/graders.py` each grader that has `transform` or `promptfoo`.
"""
