"""A module for each API that is read. `wire.protocol` says what each must provide."""
