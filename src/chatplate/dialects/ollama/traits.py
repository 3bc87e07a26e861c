"""What Ollama infers from the shape of a template. Code that never runs counts too."""

from collections.abc import Iterator
from dataclasses import dataclass

from chatplate.dialects.go.syntax import Access, Body, Branch, Text, Tree, accesses, statements


@dataclass(frozen=True)
class Traits:
    names: frozenset[str]  # every field that the template mentions, in lower case
    thinking_tags: tuple[str, str] | None  # None: a request that asks for thinking is refused

    @property
    def tools(self) -> bool:
        """Whether a request may have tools."""
        return "tools" in self.names

    @property
    def per_exchange(self) -> bool:
        """Whether this is the older form, with `.Prompt` and `.Response`."""
        return "messages" not in self.names


def infer(tree: Tree) -> Traits:
    names = frozenset(
        name.lower()
        for body in (tree.body, *tree.definitions.values())
        for statement in statements(body)
        for access in accesses(statement)
        if isinstance(access.base, str)
        for name in access.fields
    )
    opening = closing = ""
    for body in _thinking_blocks(tree.body, in_messages=False):
        opening = body[0].text.strip() if isinstance(body[0], Text) else opening
        closing = body[-1].text.strip() if isinstance(body[-1], Text) else closing
    return Traits(names, (opening, closing) if opening and closing else None)


def _starts_with(access: Access, name: str) -> bool:
    return access.base == "." and access.fields[:1] == (name,)


def _thinking_blocks(body: Body, in_messages: bool) -> Iterator[Body]:
    """The innermost block around each `.Thinking` whose innermost range is over `.Messages`."""
    for statement in body:
        inside = in_messages
        if isinstance(statement, Branch) and statement.keyword == "range":
            inside = any(_starts_with(access, "Messages") for access in accesses(statement))
        if inside and any(_starts_with(access, "Thinking") for access in accesses(statement)):
            yield body
        if isinstance(statement, Branch):
            yield from _thinking_blocks(statement.body, inside)
            yield from _thinking_blocks(statement.otherwise, inside)
