"""Finding a prompt's rules, writing cases for them, and deleting them to test the tests."""
