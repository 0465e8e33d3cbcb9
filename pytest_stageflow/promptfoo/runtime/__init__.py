"""Running code that was written for promptfoo, with the arguments that it expects."""
