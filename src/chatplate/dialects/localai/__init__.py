"""LocalAI: its model configs, and how it makes a prompt from their Go templates."""
