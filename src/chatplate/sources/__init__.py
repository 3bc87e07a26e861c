"""Reads models and files from wherever they are. Nothing here compiles a template."""
