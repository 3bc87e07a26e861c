"""Turns one of our Models into one that KubeAI takes unchanged. The CLI and the controller both use this."""

import hashlib
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qs

from chatplate import loading, sources
from chatplate.conversion import convert
from chatplate.conversion.result import Conversion
from chatplate.dialects.generated import Outcome, Settings
from chatplate.dialects.ollama.writer import modelfile
from chatplate.dialects.safe_yaml import dump_yaml
from chatplate.errors import Error, SourceError
from chatplate.loading.choice import choose
from chatplate.loading.declared import Fetch, declaration, fetcher, found_in
from chatplate.loading.usable import require_working
from chatplate.manifests import KUBEAI_GROUP
from chatplate.manifests.limits import check_limits
from chatplate.manifests.model import TEMPLATE_FLAG, Manifest, documents_in, find_flag, is_model, parse
from chatplate.model import Model
from chatplate.renderer import Renderer
from chatplate.sources import Document
from chatplate.template import Template

HASH_VARIABLE = "CHATPLATE_TEMPLATE_SHA256"  # KubeAI rolls pods when env changes, but not when a file does
_FOLDER = "/etc/chatplate"
_LENGTH_FLAG = "--max-model-len"
_ANY_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}

# KubeAI's startup probe copies the model with `bash -c`, and bash first reads the file that BASH_ENV names.
_HOOK = """\
case "${{BASH_EXECUTION_STRING-}}" in
  *"ollama cp "*)
    trap '[ $? -eq 0 ] && ollama create {name} -f "${{BASH_ENV%/*}}/Modelfile" || exit 1' EXIT ;;
esac
"""


@dataclass(frozen=True)
class Declared:
    """What the engine is to be given, before it is merged with the user's own fields."""

    text: str | None = None  # Jinja, or a Modelfile
    origin: str = ""
    proof: tuple[Outcome, ...] = ()
    notes: tuple[str, ...] = ()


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
    template = choose(found_in(manifest, held, Model(manifest.url)), strict=True)
    if template.script.dialect != "jinja" and engine == "VLLM" and not manifest.special_tokens:
        template = choose(found_in(manifest, held, model()), strict=True)
    return _converted(manifest, template, held.name.removeprefix(f"{manifest.place}: "), lossy)


def _converted(manifest: Manifest, template: Template, origin: str, lossy: bool) -> Declared:
    # vLLM supplies the model's tokens, so any will do to see whether the template works.
    for script in filter(None, (template.script, template.tool_script)):
        require_working(Renderer(script, {**_ANY_TOKENS, **template.model.special_tokens}))
    if manifest.spec.get("engine") == "VLLM":
        if template.script.dialect == "jinja" and not template.tool_script:
            return Declared(template.script.source, origin)
        conversion = convert(template, "jinja", lossy=lossy)
    else:
        options: dict[str, Any] = {"base": _base(manifest), "context_length": manifest.context_length}
        try:
            conversion = convert(template, "ollama", lossy=lossy, **options)
        except Error as error:
            advice = "; if it needs the model's tokens, give them as specialTokens"
            cause = str(error).partition("\nTo write it anyway")[0]
            raise type(error)(f"{manifest.place}: {cause}{advice * ('_token' in cause)}") from None
    return Declared(conversion.text, origin, conversion.proof)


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
            hook = _HOOK.format(name=shlex.quote(manifest.name))
            added_files = {f"{_FOLDER}/Modelfile": text, f"{_FOLDER}/hook.sh": hook}
            env = {"BASH_ENV": f"{_FOLDER}/hook.sh", "OLLAMA_GO_TEMPLATE": "1"}
    else:
        if text is not None and flag and flag.value in files:
            files[flag.value] = text if _differs(text, files[flag.value]) else files[flag.value]
        elif text is not None:
            added_files = {f"{_FOLDER}/chat_template.jinja": text}
            args = [*(flag.others if flag else args), f"{TEMPLATE_FLAG}={_FOLDER}/chat_template.jinja"]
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
    held = loading.read_source(source)
    documents = documents_in(held.text, held.name) if isinstance(held, Document) else []
    if not any(map(is_model, documents)):
        raise SourceError(f"{held.name}: --to kubeai takes a file with a `kind: Model` in it")
    fetch = fetcher(documents)

    def declared(manifest: Manifest) -> Declared:
        return declare(manifest, declaration(manifest, fetch), model_reader(manifest, fetch), lossy)

    return _written(documents, held.name, declared)


def convert_declared(template: Template, lossy: bool) -> Conversion:
    """For a Template that was loaded from a manifest."""
    reading = loading.reading_of(template)
    if not (reading and reading.manifest):
        raise SourceError("only a template that was loaded from a `kind: Model` manifest converts to kubeai")

    def declared(manifest: Manifest) -> Declared:
        if manifest.template_url:
            return _converted(manifest, template, manifest.template_url, lossy)
        return declare(manifest, declaration(manifest, sources.read_url), lambda: template.model, lossy)

    return _written([dict(reading.manifest)], "", declared)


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
