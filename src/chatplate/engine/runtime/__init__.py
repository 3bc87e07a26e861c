"""What compiled templates call. Each operation accounts for its own time and memory."""
