"""Limits far above real use, so that a runaway file is refused and does not hang the run."""

FILE_BYTES = 200_000_000
CELL_CHARACTERS = 10_000_000
NESTING = 100
ALIASED_VALUES = 1_000_000
REPEATS = 1_000
TRIALS = 500_000
REGEX_SECONDS = 2
CODE_SECONDS = 5
CODE_BYTES = 256_000_000
# What an output's `files` holds. The `file` grader reads the workspace itself.
LISTED_FILES = 1_000
FILE_CHARACTERS = 100_000
