"""Storing an app's calls, and finding them again.

- `lookup` decides which stored response answers a request, and `misses` explains why none does.
- `stored` has the form in which a call is kept.
- `order` answers calls that were in flight together in the order in which they once ended.
"""
