"""Storing an app's calls, and finding them again.

- `store` is a trial's way to the cache and the recording.
- `lookup` decides which stored response answers a request, and `misses` explains why none does.
- `stored` packs a call for the cache and the recording.
- `aliases` stands in for paths that differ in each run.
"""
