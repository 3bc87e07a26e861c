"""Today's date in a rendered text, which a copy of the template must leave open."""

import re
import time

from jinja2 import nodes

from chatplate.engine import Program

ISO_DATE = "%Y-%m-%d"
_DATE_FORMAT = re.compile(r"[^{}\0]{0,20}%-?[a-zA-Z][^{}\0]{0,40}")


def with_date_slots(text: str, formats: list[str], since: time.struct_time) -> str:
    """For text that was rendered between `since` and now."""
    for moment in {since, time.localtime()}:
        for form in formats:
            text = text.replace(time.strftime(form, moment), f"{{{{today:{form}}}}}")
    return text


def date_formats(program: Program) -> list[str]:
    """The formats in which the template might write today's date, longest date first."""
    formats = {ISO_DATE}
    if "strftime_now" in program.variables:
        texts = (node.value for node in program.tree.find_all(nodes.Const) if isinstance(node.value, str))
        formats.update(text for text in texts if text.isprintable() and _DATE_FORMAT.fullmatch(text))
    # A day or a month alone is too short to be told from other text.
    lengths = {form: len(time.strftime(form)) for form in sorted(formats)}
    return sorted((form for form in lengths if lengths[form] >= 4), key=lambda form: -lengths[form])
