"""Ollama: its Modelfile, what it does to a request, and what it reads from a template's shape."""
