from chatplate.probing.dates import with_date_slots

__all__ = ["with_date_slots"]
