"""What answers a call: litellm, the direct client, a local model or a script."""
