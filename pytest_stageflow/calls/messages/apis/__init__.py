"""A converter for each API's message shapes."""
