"""A model behind an OpenAI-compatible server. See docs/served.md."""
