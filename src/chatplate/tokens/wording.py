from chatplate.probing.wording import read_wording

__all__ = ["read_wording"]
