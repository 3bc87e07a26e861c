"""Models on the Hugging Face Hub, through its client: the usual cache, token and offline mode."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, tqdm  # type: ignore[attr-defined]

from chatplate.errors import SourceError
from chatplate.files import read_text
from chatplate.model import Model
from chatplate.sources.document import MAX_DOCUMENT_BYTES, Document
from chatplate.sources.folder import read_folder, without_gguf
from chatplate.sources.gguf import model_ggufs, open_local, read_gguf, shard_names
from chatplate.sources.gguf_header import ReadAt
from chatplate.sources.places import MODEL_FILES, is_hub_id
from chatplate.sources.vocabulary import MAX_TOKENIZER_BYTES
from chatplate.sources.web import StatusError, hub_address, open_remote

_ADDRESS = re.compile(
    r"hf://(?P<repository>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>refs/\w+/[^/:]+|[^/:]+))?"
    r"(?::(?P<quantisation>[\w.-]+)|/(?P<file>.*))?"
)
_GATED = "is gated: accept its terms on the Hub, and set HF_TOKEN to a valid token"
_USUAL_QUANTISATION = "Q4_K_M"  # the one that llama.cpp and Ollama take when none is named

# Behind a mirror, people set this to years, to mean no limit. httpcore2 crashes on any over 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 60 * 60)


class _NoBar(tqdm):
    def __init__(self, **options: object) -> None:
        super().__init__(disable=True)  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _HubFolder:
    """A folder of one commit, so that files which are read later belong with those read now."""

    name: str
    repository: str
    commit: str
    sizes: Mapping[str, int]
    prefix: str = ""

    @property
    def listing(self) -> Collection[str]:
        return self.sizes.keys()

    def inside(self, folder: str) -> _HubFolder:
        if folder in ("", "."):
            return self
        prefix = f"{folder}/"
        sizes = {
            name.removeprefix(prefix): size for name, size in self.sizes.items() if name.startswith(prefix)
        }
        if not sizes:
            raise SourceError(f"{self.name} has no file or folder named {folder}")
        return replace(self, name=f"{self.name}/{folder}", sizes=sizes, prefix=prefix)

    def file(self, name: str) -> Path | None:
        return self.download(name, MAX_TOKENIZER_BYTES) if name in self.sizes else None

    def download(self, name: str, limit: int | None = None) -> Path:
        """A file with no limit is a large one, and gets the client's progress bar."""
        if limit and self.sizes[name] > limit:
            raise SourceError(f"{self.name}/{name}: larger than the limit of {limit:,} bytes")
        bar = _NoBar if limit else None
        with _explained(self.name):
            return Path(
                hub.hf_hub_download(self.repository, self.prefix + name, revision=self.commit, tqdm_class=bar)
            )

    @contextmanager
    def open(self, name: str) -> Iterator[ReadAt]:
        """The cached file if there is one, else range requests."""
        cached = hub.try_to_load_from_cache(self.repository, self.prefix + name, revision=self.commit)
        url = hub.hf_hub_url(self.repository, self.prefix + name, revision=self.commit)
        try:
            with (
                open_local(Path(cached))
                if isinstance(cached, str)
                else open_remote(url, f"{self.name}/{name}", build_hf_headers(), hub.get_session())
            ) as read_at:
                yield read_at
        except StatusError as error:
            raise _refusal(self.name, error.status) or error from None


def read(url: str) -> Model | Document:
    folder, file, quantisation = _locate(url)
    if str(file) not in folder.sizes:
        folder = folder.inside(str(file))
        if not quantisation and (model := without_gguf(folder)):
            return model
        return _read_gguf(folder, _choose_gguf(folder, quantisation))
    if file.name in MODEL_FILES:
        return read_folder(folder.inside(str(file.parent)))
    if file.suffix.lower() == ".gguf":
        return _read_gguf(folder, shard_names(str(file))[0])
    text = read_text(folder.download(str(file), MAX_DOCUMENT_BYTES))
    return Document(text, f"{folder.name}/{file}", remote=True)


def download_gguf(source: str) -> Path | None:
    """The local path of the GGUF that a Hub address names, from the Hub's cache or downloaded into it.

    Its other shards and its vision projector come too, and lie beside it. None if `source` is no such
    address, or if the repository has no GGUF.
    """
    if is_hub_id(source) and not os.path.lexists(source):
        source = f"hf://{source}"
    if not (url := source if source.startswith("hf://") else hub_address(source)):
        return None
    folder, file, quantisation = _locate(url)
    if str(file) not in folder.sizes:
        folder = folder.inside(str(file))
        if not quantisation and not model_ggufs(folder.listing):
            return None
        file = PurePosixPath(_choose_gguf(folder, quantisation))
    if file.suffix.lower() != ".gguf":
        return None
    shards = shard_names(str(file))
    if missing := [name for name in shards if name not in folder.sizes]:
        raise SourceError(f"{folder.name} lacks {missing[0]}, a part of {file}")
    projectors = [name for name in folder.listing if re.search(r"mmproj[^/]*\.gguf$", name, re.IGNORECASE)]
    # F16 is what llama.cpp's converter makes by default, and every backend runs it.
    projectors.sort(key=lambda name: (not re.search(r"\bf16\b", name, re.IGNORECASE), name))
    first, *_ = [folder.download(name) for name in (*shards, *projectors[:1])]
    return first


def _locate(url: str) -> tuple[_HubFolder, PurePosixPath, str | None]:
    """The repository, the path in it, and the quantisation."""
    address = _ADDRESS.fullmatch(url)
    if not address:
        raise SourceError(
            f"{url}: expected hf://OWNER/NAME, then optionally @REVISION, and /FILE or :QUANTISATION"
        )
    folder = _open_repository(address["repository"], address["revision"] and unquote(address["revision"]))
    return folder, PurePosixPath(unquote(address["file"] or "")), address["quantisation"]


def _choose_gguf(folder: _HubFolder, quantisation: str | None) -> str:
    ggufs = model_ggufs(folder.listing)
    wanted = re.compile(rf"(^|[-._/]){re.escape(quantisation or _USUAL_QUANTISATION)}[-./]", re.IGNORECASE)
    matching = [name for name in ggufs if wanted.search(name)]
    if quantisation and not matching:
        raise SourceError(
            f"{folder.name} has no {quantisation} GGUF; it has {', '.join(ggufs) or 'none at all'}"
        )
    return (matching or ggufs)[0]


def _read_gguf(folder: _HubFolder, file: str) -> Model:
    return read_gguf(partial(folder.open, file), f"{folder.name}/{file}")


def _open_repository(repository: str, revision: str | None) -> _HubFolder:
    name = f"{repository}@{revision}" if revision else repository
    resolve = partial(hub.resolve_revision, repository, revision=revision)
    with _explained(name):
        try:
            commit = resolve(local_files_only=hub.is_offline_mode()).resolved
        except errors.HfHubHTTPError as error:
            # The client turns to the cache when the Hub is down, but not when it is busy.
            if error.response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                with suppress(errors.RevisionResolutionError):
                    commit = resolve(local_files_only=True).resolved
                    if sizes := _cached_sizes(repository, commit):
                        return _HubFolder(name, repository, commit, sizes)
            raise
        return _HubFolder(name, repository, commit, _file_sizes(repository, commit))


def _file_sizes(repository: str, commit: str) -> dict[str, int]:
    try:
        entries = hub.list_repo_tree(repository, recursive=True, revision=commit)
        return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
    except errors.OfflineModeIsEnabled, httpx2.HTTPError:
        if sizes := _cached_sizes(repository, commit):
            return sizes
        raise


def _cached_sizes(repository: str, commit: str) -> dict[str, int]:
    cache = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
    snapshot = cache / "snapshots" / commit
    return {f.relative_to(snapshot).as_posix(): f.stat().st_size for f in snapshot.rglob("*") if f.is_file()}


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """For calls of the Hub's client."""
    try:
        yield
    except errors.GatedRepoError:
        raise SourceError(f"{name} {_GATED}") from None
    except errors.RevisionNotFoundError:
        raise SourceError(f"{name}: the Hub has no such revision") from None
    except errors.RepositoryNotFoundError:
        raise SourceError(
            f"{name}: no such file or folder here, nor model on the Hub (for a private one, set HF_TOKEN)"
        ) from None
    except (OSError, httpx2.HTTPError, errors.HFValidationError, errors.RevisionResolutionError) as error:
        if hub.is_offline_mode():
            raise SourceError(f"{name} is not in the Hub cache, and HF_HUB_OFFLINE is set") from None
        answered = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        is_answer = isinstance(answered, errors.HfHubHTTPError | httpx2.HTTPStatusError)
        status = answered.response.status_code if is_answer else 0  # type: ignore[union-attr]
        cause = f"cannot read {name} from the Hub: {' '.join(str(error).split()):.300}"
        raise _refusal(name, status) or SourceError(cause) from None


def _refusal(name: str, status: int) -> SourceError | None:
    if status == HTTPStatus.UNAUTHORIZED:
        return SourceError(f"{name} {_GATED}")
    if status == HTTPStatus.FORBIDDEN:
        return SourceError(
            f"the Hub refused {name} (403): if it is gated, accept its terms with HF_TOKEN's account"
        )
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return SourceError(
            f"the Hub is too busy to send {name} (429): try again in a few minutes, or set HF_TOKEN"
        )
    return None
