"""One way for every call: its types, the APIs, the pipeline, prices, the store and senders."""
