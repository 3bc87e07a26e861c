"""From a prompt to token ids, keeping what the caller wrote apart from what the template wrote."""
