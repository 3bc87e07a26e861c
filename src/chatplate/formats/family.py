"""Names the built-in whose turns a layout writes."""

from collections.abc import Mapping

from chatplate.formats.builtins import builtin_names, find_builtin
from chatplate.formats.layout import Layout, fill


def family_of(layout: Layout, special_tokens: Mapping[str, str]) -> str | None:
    for builtin in filter(None, map(find_builtin, builtin_names())):
        tokens = {**builtin.special_tokens, **special_tokens}
        if all(
            fill(a, tokens) == fill(b, tokens)
            for a, b in zip(layout.user[:2], builtin.layout.user[:2], strict=True)
        ):
            return builtin.name
    return None
