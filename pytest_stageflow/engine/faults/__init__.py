"""`--eval-faults`: replay a passing trial with one call broken, and see what the app does."""
