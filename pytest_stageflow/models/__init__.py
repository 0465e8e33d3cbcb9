"""One model call: litellm, cache, recordings, retries, limits and budget."""
