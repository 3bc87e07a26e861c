"""Turns one of our Models into one that KubeAI takes unchanged. The CLI and the controller both use this."""

import hashlib
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from chatplate import loading, sources
from chatplate.conversion import convert, ollama, vllm
from chatplate.conversion.fixed import fix
from chatplate.conversion.result import Conversion
from chatplate.dialects.generated import Outcome, Settings, Version
from chatplate.dialects.ollama.writer import modelfile
from chatplate.dialects.safe_yaml import dump_yaml
from chatplate.errors import ConversionError, Error, SourceError, TemplateError
from chatplate.loading.choice import choose
from chatplate.loading.declared import Fetch, declaration, fetcher, resolve_manifest
from chatplate.loading.usable import require_working
from chatplate.manifests import KUBEAI_GROUP
from chatplate.manifests.limits import check_limits
from chatplate.manifests.model import TEMPLATE_FLAG, Manifest, documents_in, find_flag, is_model, parse
from chatplate.model import Model
from chatplate.probing.builtins import find_builtin
from chatplate.renderer import Renderer
from chatplate.repair import as_meant, repair
from chatplate.sources import Document
from chatplate.template import Template

HASH_VARIABLE = "CHATPLATE_TEMPLATE_SHA256"  # KubeAI rolls pods when env changes, but not when a file does
_FOLDER = "/etc/chatplate"
_LENGTH_FLAG = "--max-model-len"
_PINNED = {"VLLM": (0, 10, 2), "OLlama": (0, 11, 11)}  # the releases in the images of KubeAI 0.22
_IMAGE_VERSION = re.compile(r":v?(\d{1,6})\.(\d{1,6})\.(\d{1,6})[^/]*$")
_ANY_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}

# KubeAI's startup probe copies the model with `bash -c`, and bash first reads the file that BASH_ENV names.
_HOOK = """\
chatplate_create() {
{check}  ollama create {name} -f "${BASH_ENV%/*}/Modelfile"
}
case "${BASH_EXECUTION_STRING-}" in
  *"ollama cp "*) trap '[ $? -eq 0 ] && chatplate_create || exit 1' EXIT ;;
esac
"""
_RENDERER_CHECK = """\
  if ollama show --modelfile {name} | grep -q '^RENDERER [^ ]*$'; then
    echo 'chatplate: this model has a built-in RENDERER, so Ollama would ignore the chat template' >&2
    return 1
  fi
"""


@dataclass(frozen=True)
class Declared:
    """What the engine is to be given, before it is merged with the user's own fields."""

    text: str | None = None  # Jinja, or a Modelfile
    origin: str = ""
    proof: tuple[Outcome, ...] = ()
    notes: tuple[str, ...] = ()
    needs: vllm.Needs | None = None


@dataclass(frozen=True)
class Translation:
    spec: dict[str, Any]
    declared: Declared
    sha256: str  # of the template as the engine gets it


def declare(
    manifest: Manifest, held: Model | Document | None, model: Callable[[], Model], lossy: bool = False
) -> Declared:
    """Checks the template, and converts it for the engine. `model` is called only if its tokens matter."""
    engine = manifest.spec.get("engine")
    if held is None and manifest.fix:
        raise SourceError(
            f"{manifest.place}: fixTemplate cannot reach the file that {TEMPLATE_FLAG} names: add it to files"
        )
    if held is None and not (manifest.stop or manifest.context_length):
        unread = (f"{TEMPLATE_FLAG} names no file of this manifest, so it is not checked",)
        return Declared(notes=unread if manifest.flag else ())
    if engine not in ("VLLM", "OLlama"):
        raise SourceError(
            f"{manifest.place}: a chat template needs the engine VLLM or OLlama, not {engine!r}"
        )
    if held is None:
        settings = Settings(manifest.stop, None, manifest.context_length)
        return Declared(modelfile(_base(manifest), settings) if engine == "OLlama" else None)
    template = _chosen(manifest, held, Model(manifest.url))
    if template.script.dialect != "jinja" and engine == "VLLM" and not manifest.special_tokens:
        template = _chosen(manifest, held, model())
    return _converted(manifest, template, held.name.removeprefix(f"{manifest.place}: "), model, lossy)


def _chosen(manifest: Manifest, held: Model | Document, model: Model) -> Template:
    try:
        return choose(resolve_manifest(manifest, held, model), strict=True)
    except TemplateError:
        own = held if isinstance(held, Document) else held.templates.get("default")
        tokens = replace(model, special_tokens={**model.special_tokens, **manifest.special_tokens})
        if (
            meant := manifest.fix
            and own
            and as_meant(own.text, held.name, held if isinstance(held, Model) else tokens)
        ):
            return meant
        raise


def _converted(
    manifest: Manifest, template: Template, origin: str, model: Callable[[], Model], lossy: bool
) -> Declared:
    notes: tuple[str, ...] = ()
    if manifest.fix:
        fixed = _checked(manifest, partial(fix, template), lossy)
        if manifest.spec.get("engine") == "VLLM":
            template = Template(fixed.text, name=origin, model=template.model)
        elif template.script.dialect == "jinja":  # Go, which only Ollama reads, has no repairs
            template = repair(template).template
        notes = (*fixed.notes, *(f"not mended: {loss.area}: {loss.detail}" for loss in fixed.losses))
    # vLLM supplies the model's tokens, so any will do to see whether the template works.
    tokens = {**_ANY_TOKENS, **template.model.special_tokens}
    for script in filter(None, (template.script, template.tool_script)):
        require_working(Renderer(script, tokens))
    version = engine_version(manifest)
    if manifest.spec.get("engine") == "OLlama":
        settings = Settings(tuple(template.stop), _base(manifest), manifest.context_length, version)
        conversion = _checked(manifest, partial(ollama.convert, template, settings), lossy)
        return Declared(conversion.text, origin, conversion.proof, notes)
    declared = Declared(template.script.source, origin, (), notes)
    if template.script.dialect != "jinja" or template.tool_script:
        conversion = _checked(manifest, partial(convert, template, "jinja", lossy=True), lossy)
        declared = Declared(conversion.text, origin, conversion.proof, notes)
    return _for_vllm(
        manifest, declared, Template(declared.text or "", special_tokens=tokens, name=origin), model
    )


def _for_vllm(
    manifest: Manifest, declared: Declared, template: Template, model: Callable[[], Model]
) -> Declared:
    architecture = ""
    if is_harmony := template.format.family == "gpt-oss":
        with suppress(SourceError):
            architecture = model().architecture
    if is_harmony and architecture in ("", "gpt_oss"):
        raise SourceError(
            f"{manifest.place}: vLLM lays out gpt-oss's chats by itself, and ignores any chat template"
        )
    if not (formats := vllm.content_formats(template)):
        raise SourceError(
            f"{manifest.place}: the template reads some roles' content as text and others' as parts, "
            "but vLLM gives all one form: set fixTemplate: true"
        )
    flags = vllm.parser_flags(template, engine_version(manifest))
    if newer := [flag for flag in vllm.parser_flags(template) if "=" in flag and flag not in flags]:
        note = f"this release of vLLM lacks {' and '.join(newer)}: name a newer one in `image`"
        declared = replace(declared, notes=(*declared.notes, note))
    return replace(declared, needs=vllm.Needs(flags, formats))


def _checked(manifest: Manifest, converted: Callable[[], Conversion], lossy: bool) -> Conversion:
    try:
        conversion = converted()
    except Error as error:
        raise type(error)(f"{manifest.place}: {error}") from None
    if not lossy and (fatal := next((outcome for outcome in conversion.proof if outcome.is_fatal), None)):
        if fatal.area == "special tokens":
            fatal = fatal._replace(detail="the template needs the model's tokens: give them as specialTokens")
        raise ConversionError(f"{manifest.place}: the engine would not give the template's prompts\n{fatal}")
    return conversion


def engine_version(manifest: Manifest) -> Version | None:
    """From the tag of `image`. None for a tag such as `latest`, which is taken for a recent release."""
    if not (image := manifest.spec.get("image")):
        return _PINNED.get(str(manifest.spec.get("engine")))
    found = _IMAGE_VERSION.search(str(image))
    return tuple(map(int, found.groups())) if found else None


def _base(manifest: Manifest) -> str:
    """The name under which KubeAI's probe leaves the model that it pulled or found."""
    address, _, query = manifest.url.partition("?")
    if address.startswith("ollama://") and (name := address.removeprefix("ollama://")):
        return name
    if address.startswith("pvc://") and (names := parse_qs(query).get("model")):
        return names[0]
    raise SourceError(f"{manifest.place}: OLlama needs a url like ollama://NAME or pvc://CLAIM?model=NAME")


def merge(manifest: Manifest, declared: Declared) -> Translation:
    """KubeAI's spec: the user's own fields, with the files, args and env that apply the template."""
    spec, files, args = dict(manifest.spec), dict(manifest.files), list(manifest.args)
    added_files: dict[str, str] = {}
    env: dict[str, str] = {}
    flag, text = manifest.flag, declared.text
    if spec.get("engine") == "OLlama":
        if flag and text is None:
            raise SourceError(
                f"{manifest.place}: Ollama has no {TEMPLATE_FLAG}, and it names none of the files"
            )
        args = flag.others if flag else args
        if text is not None:
            check = (
                _RENDERER_CHECK
                if declared.origin and "\nRENDERER " not in text.partition("\nTEMPLATE ")[0]
                else ""
            )
            hook = _HOOK.replace("{check}", check).replace("{name}", shlex.quote(manifest.name))
            added_files = {f"{_FOLDER}/Modelfile": text, f"{_FOLDER}/hook.sh": hook}
            env = {"BASH_ENV": f"{_FOLDER}/hook.sh", "OLLAMA_GO_TEMPLATE": "1"}
    else:
        if text is not None and flag and flag.value in files:
            files[flag.value] = text if _differs(text, files[flag.value]) else files[flag.value]
        elif text is not None:
            added_files = {f"{_FOLDER}/chat_template.jinja": text}
            args = [*(flag.others if flag else args), f"{TEMPLATE_FLAG}={_FOLDER}/chat_template.jinja"]
        if declared.needs:
            args = vllm.with_needs(args, declared.needs, engine_version(manifest), manifest.place)
        if manifest.context_length:
            if find_flag(args, _LENGTH_FLAG):
                raise SourceError(f"{manifest.place}: {_LENGTH_FLAG} in args clashes with contextLength")
            args.append(f"{_LENGTH_FLAG}={manifest.context_length}")
        if manifest.stop:
            note = (
                "vLLM has no setting for stop strings: it stops at the model's EOS, and at those of a request"
            )
            declared = replace(declared, notes=(*declared.notes, note))
    sha256 = "" if text is None else hashlib.sha256(text.encode(errors="replace")).hexdigest()
    env |= {HASH_VARIABLE: sha256} if sha256 else {}
    own_env = spec.get("env") or {}
    if type(own_env) is not dict:
        raise SourceError(f"{manifest.place}: env must map names to texts")
    clashes = [
        *(added_files.keys() & files.keys()),
        *(k for k in env if k != HASH_VARIABLE and own_env.get(k, env[k]) != env[k]),
    ]
    if clashes:
        raise SourceError(
            f"{manifest.place}: {clashes[0]} clashes with the one that applies the chat template"
        )
    check_limits(manifest.name, files := files | added_files, manifest.place)
    listed = [{"path": path, "content": content} for path, content in files.items()]
    for key, value in {"args": args, "env": own_env | env, "files": listed}.items():
        spec = {**spec, key: value} if value else {k: v for k, v in spec.items() if k != key}
    if "maxReplicas" in spec:
        spec.setdefault("minReplicas", 0)  # KubeAI's own check of the pair fails without it
    return Translation(spec, declared, sha256)


def _differs(text: str, saved: str) -> bool:
    return text != saved.replace("\r\n", "\n")


def model_reader(manifest: Manifest, fetch: Fetch) -> Callable[[], Model]:
    def read() -> Model:
        if not manifest.url.startswith("hf://"):
            return Model(manifest.url)
        try:
            model = fetch(manifest.url)
        except Error as error:
            raise SourceError(
                f"{manifest.place}: give specialTokens, since the model's cannot be read: {error}"
            ) from None
        return model if isinstance(model, Model) else Model(manifest.url)

    return read


def convert_manifests(source: str, lossy: bool) -> Conversion:
    """A file of manifests. Documents of other kinds stay as they are."""
    held = Document("", source) if find_builtin(source) else loading.read_source(source)
    documents = documents_in(held.text, held.name) if isinstance(held, Document) else []
    if not any(map(is_model, documents)):
        raise SourceError(f"{held.name}: --to kubeai takes a file with a `kind: Model` in it")
    fetch = fetcher(documents)

    def declared(manifest: Manifest) -> Declared:
        return declare(manifest, declaration(manifest, fetch), model_reader(manifest, fetch), lossy)

    return _written(documents, held.name, declared)


def convert_declared(template: Template, lossy: bool) -> Conversion:
    """For a Template that was loaded from a manifest."""
    config = loading.config_of(template)
    if not (config and config.manifest):
        raise SourceError("only a template that was loaded from a `kind: Model` manifest converts to kubeai")

    def declared(manifest: Manifest) -> Declared:
        if manifest.template_url:
            return _converted(manifest, template, manifest.template_url, lambda: template.model, lossy)
        return declare(manifest, declaration(manifest, sources.read_url), lambda: template.model, lossy)

    return _written([dict(config.manifest)], "", declared)


def _written(documents: list[Any], place: str, declared: Callable[[Manifest], Declared]) -> Conversion:
    written, notes = [], []
    proof: list[Outcome] = []
    for document in documents:
        if is_model(document):
            manifest = parse(document, place)
            done = merge(manifest, declared(manifest))
            rest = {key: value for key, value in document.items() if key not in ("apiVersion", "status")}
            document = {"apiVersion": f"{KUBEAI_GROUP}/v1", **rest, "spec": done.spec}
            proof += [one._replace(area=f"{manifest.name}: {one.area}") for one in done.declared.proof]
            notes += [f"{manifest.name}: {note}" for note in done.declared.notes]
        written.append(document)
    return Conversion("kubeai", {"models.yaml": dump_yaml(written)}, tuple(proof), (), tuple(notes), Model())
