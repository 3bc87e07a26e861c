"""From a template's text or tree to something that runs."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from jinja2 import nodes
from jinja2.exceptions import SecurityError

from chatplate.engine.compiler import FILE_NAME, Compiled, compile_template
from chatplate.engine.limits import active
from chatplate.engine.parsing import parse
from chatplate.errors import Error, LimitError, SandboxError, TemplateError

_LONGEST_CAUSE = 2000


@dataclass(frozen=True)
class Program:
    run: Callable[[dict[str, Any]], str]  # takes plain JSON data, never changes it, raises TemplateError
    variables: frozenset[str]  # the names that it reads from its context
    tree: nodes.Template


def compile_source(source: str, name: str) -> Program:
    with _compiling(source, name):
        tree = parse(source)
    return compile_tree(tree, source, name, {})


def compile_tree(
    tree: nodes.Template, source: str, name: str, filters: Mapping[str, Callable[..., Any]]
) -> Program:
    """For a dialect that is read into a Jinja tree. `source` is what the tree's line numbers count in.

    `filters` are trusted: each accounts for its own work, with `limits.spend` and `limits.allocate`.
    """
    with _compiling(source, name):
        compiled = compile_template(tree, filters)
    render = compiled.render

    def run(context: dict[str, Any]) -> str:
        active.render = context
        try:
            return render(context)
        except Exception as error:
            raise _with_location(error, compiled, source, name) from None
        finally:
            active.render = None

    return Program(run, compiled.variables, tree)


@contextmanager
def _compiling(source: str, name: str) -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise error.at(name, source, error.line) from None
    except RecursionError, MemoryError, SyntaxError:  # the last two are Python's parser at its own limits
        raise LimitError("blocks or expressions are nested too deeply", name) from None


def _with_location(error: Exception, compiled: Compiled, source: str, name: str) -> Error:
    if isinstance(error, Error) and not isinstance(error, TemplateError):
        return error
    lines = [
        line
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == FILE_NAME
    ]
    ours = _as_template_error(error).with_traceback(None)
    if len(ours.cause) > _LONGEST_CAUSE:
        ours.cause = ours.cause[:_LONGEST_CAUSE] + "…"
    return ours if ours.name else ours.at(name, source, compiled.template_line(lines[-1]) if lines else None)


def _as_template_error(error: Exception) -> TemplateError:
    if isinstance(error, TemplateError):
        return error
    if isinstance(error, SecurityError):
        return SandboxError(str(error))
    if isinstance(error, RecursionError):
        return LimitError("calls are nested deeper than the limit")
    if isinstance(error, MemoryError):
        return LimitError("the template ran out of memory")
    return TemplateError(f"no key {error}" if isinstance(error, KeyError) else str(error) or repr(error))
