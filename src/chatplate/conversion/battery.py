from chatplate.conversion.cases import BASIC_AREAS, CALLING, TOOLS, Case, messages_of

__all__ = ["BASIC_AREAS", "CALLING", "TOOLS", "Case", "messages_of"]
