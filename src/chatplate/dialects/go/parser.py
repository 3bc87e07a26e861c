"""From a Go template's tokens to its tree."""

from collections import ChainMap
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from chatplate.dialects.go.lexer import Token, tokens
from chatplate.dialects.go.syntax import (
    Access,
    Body,
    Branch,
    Identifier,
    Invocation,
    Jump,
    Literal,
    Operand,
    Pipeline,
    Statement,
    Text,
    Tree,
)
from chatplate.errors import LimitError, TemplateError, TemplateSyntaxError

MAX_CHARACTERS = 1 << 20
MAX_TOKENS = 30_000
MAX_DEPTH = 64  # of blocks, `else if`s, parentheses, pipes and fields together

_CONSTANTS = {"true": True, "false": False, "nil": None}


def parse(source: str, name: str, functions: Collection[str], first_line: int = 1) -> Tree:
    """`first_line` is the number that the source's first line has in the tree and in errors."""
    try:
        if len(source) > MAX_CHARACTERS:
            raise LimitError(f"longer than the limit of {MAX_CHARACTERS:,} characters")
        found = list(islice(tokens(source, first_line), MAX_TOKENS + 1))
        if len(found) > MAX_TOKENS:
            raise LimitError(f"longer than the limit of {MAX_TOKENS:,} tokens")
        return _Parser(found, functions).tree()
    except TemplateError as error:
        raise error.at(name, "\n" * (first_line - 1) + source, error.line) from None


class _Parser:
    def __init__(self, found: list[Token], functions: Collection[str]) -> None:
        self.ahead = found[::-1]
        self.functions = functions
        self.definitions: dict[str, Body] = {}
        self.variables = ChainMap({"$": True})
        self.depth = self.loops = 0

    def tree(self) -> Tree:
        body, ending = self._body()
        if ending.text:
            raise TemplateSyntaxError(
                f"unexpected {{{{ {ending.text} }}}}: no block is open", line=ending.line
            )
        return Tree(body, self.definitions)

    def _take(self, kind: str) -> Token | None:
        return self.ahead.pop() if self.ahead[-1].kind == kind else None

    def _expect(self, kind: str, wanted: str) -> Token:
        if token := self._take(kind):
            return token
        raise self._error(f"expected {wanted}, found {self.ahead[-1].text:.40}")

    def _error(self, cause: str) -> TemplateSyntaxError:
        return TemplateSyntaxError(cause, line=self.ahead[-1].line)

    @contextmanager
    def _nested(self, levels: int = 1) -> Iterator[None]:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            raise LimitError(f"nested more than {MAX_DEPTH} levels deep", line=self.ahead[-1].line)
        yield
        self.depth -= levels

    def _body(self) -> tuple[Body, Token]:
        """Statements, and the `end`, `else` or end of file that follows them."""
        body: list[Statement] = []
        while True:
            token = self.ahead.pop()
            if token.kind == "text":
                body.append(Text(token.line, token.text))
            elif token.kind != "open":
                return tuple(body), token
            elif self.ahead[-1].text in ("end", "else"):
                return tuple(body), self.ahead.pop()
            elif statement := self._action():
                body.append(statement)

    def _action(self) -> Statement | None:
        keyword = self.ahead[-1].text
        if keyword in ("if", "with", "range"):
            return self._branch(self.ahead.pop())
        if keyword in ("define", "block", "template"):
            return self._named(self.ahead.pop())
        if keyword not in ("break", "continue"):
            return self._pipeline("close")
        if not self.loops:
            raise self._error(f"{{{{ {keyword} }}}} is outside any range")
        self.ahead.pop()
        return Jump(self._expect("close", "}}").line, keyword)

    def _branch(self, opening: Token) -> Branch:
        keyword, outer = opening.text, self.variables
        self.variables = outer.new_child()
        with self._nested():
            pipeline = self._pipeline("close", most_variables=2 if keyword == "range" else 1)
            self.loops += keyword == "range"
            body, ending = self._body()
            self.loops -= keyword == "range"
            otherwise: Body = ()
            if ending.text != "else":
                self._end(opening, ending)
            elif self.ahead[-1].text == keyword != "range":
                otherwise = (self._branch(self.ahead.pop()),)
            else:
                self._expect("close", "}}")
                otherwise, ending = self._body()
                self._end(opening, ending)
        self.variables = outer
        return Branch(keyword, pipeline, body, otherwise)

    def _end(self, opening: Token, ending: Token) -> None:
        if not ending.text:
            raise TemplateSyntaxError(f"this {opening.text} has no {{{{ end }}}}", line=opening.line)
        if ending.text != "end":
            raise self._error(
                f"expected {{{{ end }}}} for the {opening.text} on line {opening.line}, found else"
            )
        self._expect("close", "}}")

    def _named(self, opening: Token) -> Invocation | None:
        if not isinstance(name := self.ahead[-1].value, str):
            raise self._error(f"{opening.text} needs a name in quotes")
        self.ahead.pop()
        if opening.text == "define":
            if self.depth:
                raise self._error("define is only allowed at the top level")
            self._expect("close", "}}")
            self._define(name, opening)
            return None
        pipeline = None if opening.text == "template" and self._take("close") else self._pipeline("close", 0)
        if opening.text == "block":
            self._define(name, opening)
        return Invocation(opening.line, name, pipeline)

    def _define(self, name: str, opening: Token) -> None:
        outer = self.variables, self.loops
        self.variables, self.loops = ChainMap({"$": True}), 0
        with self._nested():
            body, ending = self._body()
        self._end(opening, ending)
        self.variables, self.loops = outer
        if _is_blank(self.definitions.get(name, ())):
            self.definitions[name] = body
        elif not _is_blank(body):
            raise TemplateSyntaxError(f"the template {name!r} is defined twice", line=opening.line)

    def _pipeline(self, closer: str, most_variables: int = 1) -> Pipeline:
        line = self.ahead[-1].line
        variables, assigns = self._declaration()
        if len(variables) > most_variables:
            raise self._error(f"{variables[-1]} cannot be set here")
        commands = [self._command()]
        while self._take("|") and self.ahead[-1].kind != closer:
            with self._nested(len(commands)):
                commands.append(self._command())
        self._expect(closer, "}}" if closer == "close" else closer)
        self.variables.update(dict.fromkeys(variables, True))
        return Pipeline(line, tuple(commands), variables, assigns)

    def _declaration(self) -> tuple[tuple[str, ...], bool]:
        if self.ahead[-1].kind != "variable" or self.ahead[-2].kind not in (":=", "=", ","):
            return (), False
        variables = [self.ahead.pop().text]
        if self._take(","):
            variables.append(self._expect("variable", "a variable").text)
        return tuple(variables), (self._take("=") or self._expect(":=", ":=")).kind == "="

    def _command(self) -> tuple[Operand, ...]:
        operands = [self._operand()]
        while self.ahead[-1].kind not in ("|", ")", "close"):
            if not self.ahead[-1].spaced:
                raise self._error(f"unexpected {self.ahead[-1].text:.40} in an operand")
            operands.append(self._operand())
        return tuple(operands)

    def _operand(self) -> Operand:
        token = self.ahead.pop()
        if token.kind == "literal" or token.text in _CONSTANTS:
            return Literal(_CONSTANTS.get(token.text, token.value))
        if token.kind == ".":
            return Access(".")
        if token.kind == "field":
            return Access(".", self._fields([token.text[1:]]))
        if token.kind == "(":
            with self._nested():
                return Access(self._pipeline(")", 0), self._fields([]))
        if token.text in self.variables:
            return Access(token.text, self._fields([]))
        if token.text in self.functions:
            return Identifier(token.text)
        causes = {
            "variable": f"undefined variable {token.text:.40}",
            "word": f"unknown function {token.text[:40]!r}; there are: {', '.join(sorted(self.functions))}",
        }
        raise TemplateSyntaxError(
            causes.get(token.kind, f"expected a value, found {token.text}"), line=token.line
        )

    def _fields(self, names: list[str]) -> tuple[str, ...]:
        while self.ahead[-1].kind == "field" and not self.ahead[-1].spaced:
            names.append(self.ahead.pop().text[1:])
        with self._nested(len(names)):
            return tuple(names)


def _is_blank(body: Body) -> bool:
    return all(isinstance(statement, Text) and not statement.text.strip() for statement in body)
