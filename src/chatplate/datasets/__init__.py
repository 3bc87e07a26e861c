"""Conversations from files: one request, or a data set of any size."""
