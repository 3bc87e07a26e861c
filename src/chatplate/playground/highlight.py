"""Colours for a template's text."""

from pygments.lexers.templates import DjangoLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String, is_token_subtype

_LONGEST = 200_000  # characters: a longer text stays plain
# Go's actions are near enough to Jinja's expressions.
_LEXER = DjangoLexer(stripnl=False, ensurenl=False)
_CLASSES = (
    (Comment.Preproc, "tag"),
    (Comment, "comment"),
    (String, "string"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Number, "string"),
    (Name.Function, "tag"),
)


def highlighted(text: str) -> list[list[tuple[str, str]]]:
    """For each line, its pieces of text, each with a class."""
    lines: list[list[tuple[str, str]]] = [[]]
    for _, token, value in _LEXER.get_tokens_unprocessed(text[:_LONGEST]):
        kind = next((name for family, name in _CLASSES if is_token_subtype(token, family)), "")
        for number, piece in enumerate(value.split("\n")):
            if number:
                lines.append([])
            if lines[-1] and lines[-1][-1][1] == kind:
                piece = lines[-1].pop()[0] + piece
            lines[-1].append((piece, kind))
    return lines
