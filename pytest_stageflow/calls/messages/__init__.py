"""The one reader of message shapes: pure functions from any API's messages to `ChatMessage`.

`objects.plain_data` turns an SDK's objects into data. `reading.read_transcript` finds the messages
in it, and `reading.read_messages` converts a known list, such as a request's. `types.steps_of`
matches results to calls, and `unread.unread_call` tells whether a call was missed.

Each other module is one API's converter. Its `read_part` gives the pieces of a part, or None if the
part is not that API's. Its `unwrap` does the same for the messages of a response object.
"""
