"""Learns a template by running it on sample chats. `Format` holds what is found."""
