"""From whatever a user names to a Template."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from chatplate.dialects import ParsedConfig
from chatplate.errors import SourceError
from chatplate.loading.choice import Provenance, choose, choose_given, choose_named
from chatplate.loading.resolve import Source, read_source, resolve, resolve_all, with_tokenizer
from chatplate.loading.source import ResolvedSource, resolve_text
from chatplate.model import Model
from chatplate.template import Template

__all__ = ["config_of", "files_of", "from_text", "load", "load_all", "load_model", "read_source"]


def load(
    source: Source,
    *,
    template: Source | None = None,
    tokenizer: Source | None = None,
    strict: bool = False,
    dialect: str | None = None,
) -> Template:
    """The template of a model, a config or a file, or one given as text or by a built-in's name.

    `template` is used instead of the source's own, with the source's tokens: it is another source, or the
    name of one of the model's templates. `tokenizer` is for `encode`. `strict` refuses to fall back to a
    built-in. `dialect` is that of `template` if there is one, else of `source`.
    """
    return _template(
        resolve(source, dialect if template is None else None), template, tokenizer, strict, dialect
    )


def load_all(
    source: Source,
    *,
    template: Source | None = None,
    tokenizer: Source | None = None,
    strict: bool = False,
    dialect: str | None = None,
) -> list[Template]:
    """Like `load`, for a file that may describe several models."""
    every = resolve_all(source, dialect if template is None else None)
    return [_template(resolved, template, tokenizer, strict, dialect) for resolved in every]


def load_model(source: Source) -> Model:
    """The model that `source` is or names. None of its templates is compiled."""
    return resolve(source).model


def from_text(
    text: str | None,
    model: Model | None = None,
    *,
    name: str = "<template>",
    dialect: str | None = None,
    siblings: Mapping[str, str] | None = None,
    strict: bool = False,
) -> Template:
    """Like `load`, for a stranger's text: no file or URL is read, whatever the text is or names.

    `text` is a template or config in any dialect, a built-in's name, the name of one of `model`'s templates,
    or None for the model's own. `siblings` are the texts of the files that a config names.
    """
    model = model or Model()
    if text is None:
        return choose(ResolvedSource(model, name), strict)
    if text in model.templates:
        return choose_named(ResolvedSource(model, name), text)
    return choose(resolve_text(text, model, name, dialect, siblings), strict)


def config_of(template: Template) -> ParsedConfig | None:
    """All that the config or template file behind a loaded template says, if there is one."""
    return template.origin.config if isinstance(template.origin, Provenance) else None


def files_of(template: Template) -> tuple[Path, ...]:
    """The local files whose change, appearance or removal could change what `load` gives."""
    own = template.origin.files if isinstance(template.origin, Provenance) else ()
    return tuple(dict.fromkeys(path.absolute() for path in (*own, *template.model.files)))


def _template(
    resolved: ResolvedSource,
    template: Source | None,
    tokenizer: Source | None,
    strict: bool,
    dialect: str | None,
) -> Template:
    if tokenizer is not None:
        resolved = replace(resolved, model=with_tokenizer(resolved.model, tokenizer))
    if template is None:
        return choose(resolved, strict)
    if isinstance(template, str) and template in resolved.model.templates:
        return choose_named(resolved, template)
    try:
        other = resolve(template, dialect, names_first=True)
    except SourceError as error:
        if isinstance(template, str) and template.isidentifier() and resolved.model.templates:
            raise SourceError(
                f"{error}; the model's templates are {', '.join(resolved.model.templates)}"
            ) from None
        raise
    return choose_given(resolved, other)
