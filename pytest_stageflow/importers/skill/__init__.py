"""A skill's own evals, as Anthropic's skill-creator writes them."""
