"""Names the built-in whose turns a layout writes."""

import re
from collections.abc import Mapping

from chatplate.probing.builtins import BUILTINS, Builtin
from chatplate.probing.layout import Layout, fill

# What the members of one family vary: spacing, and the empty reasoning or response block of a past answer.
_VARIES = re.compile(r"\s+|</?think>|<\|(?:START|END)_RESPONSE\|>")
_START = 10  # characters: enough to tell `[gMASK]<sop>` from `[gMASK]sop`
_CHAT = [{"role": role, "content": "\0"} for role in ("system", "user", "assistant", "user")]


def family_of(layout: Layout, special_tokens: Mapping[str, str]) -> str | None:
    """The closest built-in among those that put the same markers between questions and answers."""
    likeness = {name: _likeness(layout, special_tokens, builtin) for name, builtin in BUILTINS.items()}
    closest = max(likeness, key=likeness.__getitem__)
    return closest if likeness[closest][0] else None


def _likeness(layout: Layout, special_tokens: Mapping[str, str], builtin: Builtin) -> list[bool]:
    """Which traits are shared. Either side may spell out a token that the other leaves to the model."""
    return max(
        [
            ours == theirs
            for ours, theirs in zip(_traits(layout, tokens), _traits(builtin.layout, tokens), strict=True)
        ]
        for tokens in (builtin.special_tokens, {**builtin.special_tokens, **special_tokens})
    )


def _traits(layout: Layout, tokens: Mapping[str, str]) -> tuple[object, ...]:
    """The one that defines a family, then those that tell close families apart, weightiest first."""
    prompt = fill(layout.write(_CHAT, generation_prompt=True), tokens)
    user, assistant = layout.user, layout.assistant
    between = fill(f"{user.close}{assistant.open}\0{assistant.close}{user.open}", tokens)
    markers = _VARIES.sub("", between)
    return (
        markers if markers != "\0" else prompt,  # with no markers, only the very same prompt will do
        prompt.lstrip()[:_START],
        between,
        prompt,
        user.trim,
        layout.system.trim,
    )
