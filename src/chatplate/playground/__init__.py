"""One local page on which to edit a template and see its prompts."""
