"""Reading suites and datasets, with errors that give file, line and fix."""
