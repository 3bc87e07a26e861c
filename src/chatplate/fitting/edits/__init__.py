"""Ways to reshape a chat. Each returns what it is given where it has nothing to do, and never mutates."""
