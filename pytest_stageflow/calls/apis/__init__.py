"""A module for each API or framework: pure functions over its shapes.

`read_part` gives the pieces of one part of a message, or None if the part is not that module's.
`unwrap` does the same for the messages of a response object. The APIs that are read on the wire
also provide what `protocol` lists: their requests, responses, streams and errors.
"""
