"""The one reader of messages, which hands each part to its module in `apis/`.

`objects.plain_data` turns an SDK's objects into data. `reading.read_transcript` finds the messages
in it, and `reading.read_messages` converts a known list, such as a request's. `transcripts` builds
an `Output` from them, and tells whether a call was missed.
"""
