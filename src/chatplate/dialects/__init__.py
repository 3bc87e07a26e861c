"""Reads each template dialect into something that the engine runs."""
