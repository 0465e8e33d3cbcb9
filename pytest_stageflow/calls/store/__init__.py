"""Stored replies: their keys, the cache, recordings, and taking secrets out of them."""
