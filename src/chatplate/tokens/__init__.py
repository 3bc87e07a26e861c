"""Tells the template's control tokens from text that only looks like them, and turns prompts into ids."""

from chatplate.tokens.encoder import Encoder, Piece, Segment, token_ids

__all__ = ["Encoder", "Piece", "Segment", "token_ids"]
