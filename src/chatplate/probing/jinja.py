from chatplate.dialects.jinja.generator import write_jinja

__all__ = ["write_jinja"]
