"""Jinja that stands round the author's text, and mends what that writes at a prompt's start and end."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from chatplate.conversation.samples import sample_chat, sentinel
from chatplate.dialects.jinja.generator import quote
from chatplate.probing.prober import Prober
from chatplate.variant import Variant

_START, _END = "{#- The original template starts here. #}", "{#- The original template ends here. #}"
_ONE_BOS = """\
{%- set fit_rest = fit_prompt.lstrip() %}
{%- if bos_token and fit_rest.startswith(bos_token) %}
    {%- set fit_rest = fit_rest[bos_token | length:] %}
    {{- fit_rest.lstrip() if fit_rest.lstrip().startswith(bos_token) else bos_token ~ fit_rest }}
{%- else %}
    {{- fit_prompt }}
{%- endif %}"""


class Frame(NamedTuple):
    comment: str
    before: str
    after: str


def framed(author: str, frames: Iterable[Frame], prelude: str = "") -> str:
    """The first frame is the innermost. The author's whitespace is written as it was, at both ends."""
    frames = list(frames)
    before = [prelude, *(frame.before for frame in reversed(frames))]
    text = "\n".join([*filter(None, before), _START, author])
    if not frames:
        return text
    kept = text.removesuffix("\n")
    # The empty output keeps the next tag from taking the spaces that end the text before it.
    end = "{{ '' }}" if kept[-1].isspace() else ""
    after = (f"{{#- {frame.comment} #}}\n{frame.after}" for frame in frames)
    return "\n".join([kept + end, _END, *after]) + "\n"


def unframed(text: str) -> str:
    """The author's text again. That of a joined pair of templates cannot be had, so it stays as it is."""
    return text.partition(f"{_START}\n")[2].partition(f"\n{_END}")[0] if text.count(_START) == 1 else text


def expression(text: str, tokens: Mapping[str, str]) -> str:
    """With the variables for the model's BOS and EOS, so that it serves a model with others too."""
    names = {tokens[name]: name for name in ("bos_token", "eos_token") if tokens.get(name)}
    pieces = re.split(f"({'|'.join(map(re.escape, names)) or '(?!)'})", text)
    return " ~ ".join(names.get(piece) or quote(piece) for piece in pieces if piece) or "''"


def single_bos(variant: Variant) -> Frame | None:
    """llama.cpp removes a BOS that the model adds anyway only if nothing is before it, not even a space."""
    bos = variant.renderer.special_tokens["bos_token"]
    prompts = (Prober(variant.fitter).render(sample_chat(letters)) or "" for letters in ("U", "SU"))
    doubled = rf"\s*{re.escape(bos)}\s*{re.escape(bos)}" + rf"|\s+{re.escape(bos)}" * bool(
        variant.model.adds_bos
    )
    if not bos or not any(re.match(doubled, prompt) for prompt in prompts):
        return None
    after = f"{{%- endset %}}\n{_ONE_BOS}"
    return Frame("The prompt starts with one BOS, and nothing before it.", "{%- set fit_prompt %}", after)


def generation_prompt(variant: Variant) -> Frame | None:
    """Where a prompt stops short of the header that the template puts before every answer."""
    prober, missing = Prober(variant.fitter), set()
    for letters in ("U", "SU"):
        asked = prober.render(sample_chat(letters), generation_prompt=True)
        if asked is None or asked != prober.render(sample_chat(letters)):
            return None
        answered = prober.render(sample_chat(f"{letters}A")) or ""
        lead, found, _ = answered.partition(sentinel(len(letters)))
        missing.add(lead.removeprefix(asked) if found and lead.startswith(asked) else "")
    if (layout := variant.format.layout) and layout.generation_prompt.strip():
        return None  # Command A writes one whether or not it is asked to
    header, reasoning = missing.pop(), variant.format.reasoning
    for tag in (reasoning.open.strip(), reasoning.close.strip()) if reasoning else ():
        header = header.partition(tag)[0]
    if missing or not header.strip():
        return None
    # A model writes the space before its first word itself, as part of that token.
    text = expression(header.rstrip(" "), variant.renderer.special_tokens)
    after = f"{{%- if add_generation_prompt %}}{{{{ {text} }}}}{{% endif %}}"
    return Frame("A prompt ends with the header of the model's turn.", "", after)
