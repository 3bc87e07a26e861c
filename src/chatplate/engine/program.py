"""From a template's text or tree to something that runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import nodes

# A context key. Its value, a pair of strings, is written around every {% generation %} block.
GENERATION_MARKS = "<generation>"


@dataclass(frozen=True)
class Program:
    run: Callable[[dict[str, Any]], str]  # takes plain JSON data, never changes it, raises TemplateError
    variables: frozenset[str]  # the names that it reads from its context
    tree: nodes.Template


def compile_source(source: str, name: str) -> Program:
    return _build(None, source, name, {})


def compile_tree(
    tree: nodes.Template, source: str, name: str, filters: Mapping[str, Callable[..., Any]] | None = None
) -> Program:
    """`source` is only quoted in errors. `filters` are a dialect's own functions."""
    return _build(tree, source, name, filters or {})


def _build(tree, source, name, filters):
    import datetime, json, traceback
    import jinja2, jinja2.ext, jinja2.meta, jinja2.sandbox
    from chatplate import errors

    class Generation(jinja2.ext.Extension):
        tags = {"generation"}

        def parse(self, parser):
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.CallBlock(self.call_method("mark"), [], [], body).set_lineno(line)

        @jinja2.pass_context
        def mark(self, context, caller):
            return caller().join(context.get(GENERATION_MARKS, ("", "")))

    def refuse(message):
        raise errors.RefusalError(str(message))

    env = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    env.filters["tojson"] = lambda x, ensure_ascii=False, **options: json.dumps(
        x, ensure_ascii=ensure_ascii, **options
    )
    env.filters.update(filters)
    env.globals.update(
        raise_exception=refuse, strftime_now=lambda form: datetime.datetime.now().strftime(form)
    )
    try:
        tree = env.parse(source) if tree is None else tree.set_environment(env)
        compiled = env.from_string(tree)
    except jinja2.TemplateSyntaxError as error:
        raise errors.TemplateSyntaxError(error.message).at(name, source, error.lineno) from None

    def run(context):
        try:
            return compiled.render(context)
        except Exception as error:
            lines = [
                f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == "<template>"
            ]
            ours = error if isinstance(error, errors.TemplateError) else errors.TemplateError(str(error))
            raise ours.at(name, source, lines[-1] if lines else None) from None

    found = set(jinja2.meta.find_undeclared_variables(tree))
    found |= {n.name for n in tree.find_all(nodes.Name)} & {"strftime_now"}
    return Program(run, frozenset(found), tree)
