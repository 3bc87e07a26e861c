"""Models on the Hugging Face Hub, through its client: the usual cache, token and offline mode."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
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
from chatplate.sources.places import MODEL_FILES
from chatplate.sources.tokenizer import MAX_TOKENIZER_BYTES
from chatplate.sources.web import open_remote

_ADDRESS = re.compile(
    r"hf://(?P<repository>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>refs/\w+/[^/:]+|[^/:]+))?"
    r"(?::(?P<quantisation>[\w.-]+)|/(?P<file>.*))?"
)
_USUAL_QUANTISATION = "Q4_K_M"  # the one that llama.cpp and Ollama take when none is named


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

    def inside(self, folder: str) -> "_HubFolder":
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

    def download(self, name: str, limit: int) -> Path:
        if self.sizes[name] > limit:
            raise SourceError(f"{self.name}/{name}: larger than the limit of {limit:,} bytes")
        with _explained(self.name):
            return Path(
                hub.hf_hub_download(
                    self.repository, self.prefix + name, revision=self.commit, tqdm_class=_NoBar
                )
            )

    @contextmanager
    def open(self, name: str) -> Iterator[ReadAt]:
        """The cached file if there is one, else range requests."""
        cached = hub.try_to_load_from_cache(self.repository, self.prefix + name, revision=self.commit)
        url = hub.hf_hub_url(self.repository, self.prefix + name, revision=self.commit)
        with (
            _explained(self.name),
            open_local(Path(cached))
            if isinstance(cached, str)
            else open_remote(url, f"{self.name}/{name}", build_hf_headers(), hub.get_session()) as read_at,
        ):
            yield read_at


def read(url: str) -> Model | Document:
    address = _ADDRESS.fullmatch(url)
    if not address:
        raise SourceError(
            f"{url}: expected hf://OWNER/NAME, then optionally @REVISION, and /FILE or :QUANTISATION"
        )
    folder = _open_repository(address["repository"], address["revision"] and unquote(address["revision"]))
    file = PurePosixPath(unquote(address["file"] or ""))
    if str(file) not in folder.sizes:
        return _read_model(folder.inside(str(file)), address["quantisation"])
    if file.name in MODEL_FILES:
        return read_folder(folder.inside(str(file.parent)))
    if file.suffix.lower() == ".gguf":
        return _read_gguf(folder, shard_names(str(file))[0])
    text = read_text(folder.download(str(file), MAX_DOCUMENT_BYTES))
    return Document(text, f"{folder.name}/{file}", remote=True)


def _read_model(folder: _HubFolder, quantisation: str | None) -> Model:
    ggufs = model_ggufs(folder.listing)
    if not quantisation and (model := without_gguf(folder)):
        return model
    wanted = re.compile(rf"(^|[-._/]){re.escape(quantisation or _USUAL_QUANTISATION)}[-./]", re.IGNORECASE)
    matching = [name for name in ggufs if wanted.search(name)]
    if quantisation and not matching:
        raise SourceError(
            f"{folder.name} has no {quantisation} GGUF; it has {', '.join(ggufs) or 'none at all'}"
        )
    return _read_gguf(folder, (matching or ggufs)[0])


def _read_gguf(folder: _HubFolder, file: str) -> Model:
    return read_gguf(partial(folder.open, file), f"{folder.name}/{file}")


def _open_repository(repository: str, revision: str | None) -> _HubFolder:
    name = f"{repository}@{revision}" if revision else repository
    with _explained(name):
        commit = hub.resolve_revision(
            repository, revision=revision, local_files_only=hub.is_offline_mode()
        ).resolved
        return _HubFolder(name, repository, commit, _file_sizes(repository, commit))


def _file_sizes(repository: str, commit: str) -> dict[str, int]:
    try:
        entries = hub.list_repo_tree(repository, recursive=True, revision=commit)
        return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
    except (errors.OfflineModeIsEnabled, httpx2.TransportError, errors.HfHubHTTPError):
        cache = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
        snapshot = cache / "snapshots" / commit
        if not snapshot.is_dir():
            raise
        return {
            f.relative_to(snapshot).as_posix(): f.stat().st_size for f in snapshot.rglob("*") if f.is_file()
        }


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise SourceError(f"{name} is gated: accept its terms on the Hub, and set HF_TOKEN") from None
    except errors.RevisionNotFoundError:
        raise SourceError(f"{name}: the Hub has no such revision") from None
    except errors.RepositoryNotFoundError:
        raise SourceError(
            f"{name}: no such file or folder here, nor model on the Hub (for a private one, set HF_TOKEN)"
        ) from None
    except (OSError, ValueError, httpx2.HTTPError, errors.RevisionResolutionError) as error:
        if hub.is_offline_mode():
            raise SourceError(f"{name} is not in the Hub cache, and HF_HUB_OFFLINE is set") from None
        raise SourceError(f"cannot read {name} from the Hub: {' '.join(str(error).split()):.300}") from None
