"""An OpenAI-compatible server that fits, renders and parses, and asks an engine only for raw completions."""
