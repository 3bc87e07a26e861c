"""`chatplate diff`."""

import json
import re
import sys
from collections.abc import Iterator

import click

from chatplate.checks import Difference, diff
from chatplate.checks.differences import Span, spans
from chatplate.checks.findings import listed
from chatplate.cli.conversations import clipped, conversation_lines
from chatplate.cli.escaping import printable
from chatplate.errors import Error
from chatplate.loading import load

_SIDES = (("-", "red"), ("+", "green"))
_VISIBLE = str.maketrans({"\n": "↵", "\t": "→"})
_MOST_SHOWN = 5
_MOST_LINES = 12  # of one side of one change
_LONGEST_EDIT = 400  # characters, of one line
_EXAMPLES = """\b
Examples:
  chatplate diff ./fine-tune Qwen/Qwen3-0.6B
  chatplate diff model.gguf ./original-model
  chatplate diff Modelfile chat_template.jinja
"""


class _TroubleError(click.ClickException):
    exit_code = 2  # as with diff(1), since 1 means that they differ


@click.command("diff", epilog=_EXAMPLES)
@click.argument("a")
@click.argument("b")
@click.option(
    "--all",
    "show_all",
    is_flag=True,
    help=f"Show every prompt that differs, not only the first {_MOST_SHOWN}.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of differences, with whole prompts.")
def command(a: str, b: str, show_all: bool, as_json: bool) -> None:
    """Show how two templates' prompts and tokens differ.

    A and B are each a GGUF, a model folder, a Hub id, a template or config file, or a built-in's name. Both
    are run on the same conversations, so how they are written does not matter. In the output, ↵ is a line
    break, → a tab and · a space.

    The exit status is 0 if they are the same, 1 if they differ, and 2 if one cannot be read.
    """
    try:
        found = diff(load(a, strict=True), load(b, strict=True))
    except Error as error:
        raise _TroubleError(printable(str(error), keep="\n")) from None
    prompts = [one for one in found if one.kind == "prompt"]
    hidden = [] if show_all or as_json else prompts[_MOST_SHOWN:]
    if as_json:
        click.echo(json.dumps([one.to_dict() for one in found], indent=2))
    elif found:
        for name, (sign, colour) in zip((a, b), _SIDES, strict=True):
            click.secho(f"{sign * 3} {printable(name):.200}", fg=colour, bold=True)
        for one in found:
            if one not in hidden:
                click.echo("\n" + "\n".join(_shown(one)))
    if hidden:
        titles = listed(list(dict.fromkeys(one.title for one in hidden)))
        click.echo(f"\nThey also differ given {printable(titles)}. --all shows how.")
    click.echo(f"{len(found)} difference{'s' * (len(found) > 1)}" if found else "no differences", err=True)
    sys.exit(1 if found else 0)


def _shown(difference: Difference) -> Iterator[str]:
    title = printable(difference.title)
    if difference.conversation is None:
        yield click.style(title[0].upper() + title[1:] if " " in title else title, bold=True)
    else:
        yield click.style(f"Given {title}:", bold=True)
        lines = conversation_lines(difference.conversation, difference.tools)
        lines = lines if len(lines) <= _MOST_LINES else [*lines[:2], f"and {len(lines) - 2} more messages"]
        lines += [f"{name} = {json.dumps(value)}" for name, value in (difference.variables or {}).items()]
        yield from (f"    {printable(line)}" for line in lines)
    a, b = difference.a, difference.b
    if a is not None and b is not None and difference.kind == "prompt":
        yield from _changes(spans(a, b))
        return
    for text, (sign, colour) in zip((a, b), _SIDES, strict=True):
        lines = _lines(
            text or (f"(fails: {difference.error:.200})" if text is None and difference.error else "(none)")
        )
        lines = lines if len(lines) <= _MOST_LINES else ["…", *lines[1 - _MOST_LINES :]]
        yield from (
            click.style(f"{sign} {_visible(clipped(line) if text else line)}", fg=colour) for line in lines
        )


def _lines(text: str) -> list[str]:
    return re.findall(".*\n|.+", text)


def _changes(pieces: list[Span]) -> Iterator[str]:
    """The changed lines, each run of them between one line that is the same on either side."""
    run: list[Span] = []
    for number, span in enumerate(pieces := _joined(pieces)):
        if span.a != span.b:
            run.append(span)
            continue
        lines = _lines(span.a)
        tail = lines.pop() if lines and not lines[-1].endswith("\n") else ""
        if lines and not all(side.endswith("\n") for side in map("".join, zip(*run, strict=True)) if side):
            run.append(Span(lines[0], lines.pop(0)))  # the rest of the changed line
        if lines and run:
            yield from _sides(run)
            run = []
        is_first, is_last = number == 0, number == len(pieces) - 1
        if len(lines) > 2 - is_first - is_last:
            lines = [*lines[: not is_first], "…", *lines[len(lines) - (not is_last) :]]
        yield from (click.style(f"  {_visible(clipped(line))}", dim=True) for line in lines)
        if tail and (run or not is_last):
            run.append(Span(tail, tail))
    yield from _sides(run)


def _joined(pieces: list[Span]) -> list[Span]:
    """With the stretches that are the same made one, where they meet."""
    found: list[Span] = []
    for span in filter(any, pieces):
        if found and span.a == span.b and found[-1].a == found[-1].b:
            span = Span(*[found.pop().a + span.a] * 2)
        found.append(span)
    return found


def _sides(run: list[Span]) -> Iterator[str]:
    for side, (sign, colour) in enumerate(_SIDES):
        lines = [""]
        for span in run:
            for text in _lines(span[side]):
                is_edit = span.a != span.b
                shown = _visible(_spaces(text) if is_edit and len(text) <= _LONGEST_EDIT else clipped(text))
                lines[-1] += click.style(shown, fg=colour, reverse=is_edit)
                lines += [""] * text.endswith("\n")
        lines = list(filter(None, lines))
        if len(lines) > _MOST_LINES + 1:
            lines[_MOST_LINES:] = [f"… and {len(lines) - _MOST_LINES} more lines"]
        yield from (click.style(f"{sign} ", fg=colour) + line for line in lines)


def _spaces(text: str) -> str:
    """All but the single spaces between words."""
    return re.sub(r"(?<!\S) | (?!\S)", "·", text)


def _visible(text: str) -> str:
    return printable(re.sub(r"(?<! ) +(?=\n)", lambda run: "·" * len(run[0]), text).translate(_VISIBLE))
