"""`s3://bucket/key`, with the usual AWS settings. Of a GGUF, only the header is fetched."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from threading import Lock
from typing import Any

lazy import boto3
lazy from botocore import UNSIGNED
lazy from botocore.config import Config
lazy from botocore.exceptions import BotoCoreError, ClientError

from chatplate.errors import SourceError
from chatplate.extras import require_extra
from chatplate.files import decode
from chatplate.model import Model
from chatplate.sources.document import MAX_DOCUMENT_BYTES, Document
from chatplate.sources.gguf import read_gguf, shard_names
from chatplate.sources.gguf_header import ReadAt

_SECONDS = 20
_LOCK = Lock()  # a client can be shared among threads, but the session that makes it cannot


def read(url: str) -> Model | Document:
    require_extra("s3", "reading s3://")
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not (bucket and key):
        raise SourceError(f"{url}: expected s3://BUCKET/KEY")
    if key.lower().endswith(".gguf"):
        return read_gguf(partial(_open, bucket, shard_names(key)[0]), url)
    with _open(bucket, key) as read_at:
        data = read_at(0, MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise SourceError(f"{url}: larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    return Document(decode(data, url), url, remote=True)


@cache
def _session() -> Any:
    return boto3.session.Session()


@contextmanager
def _open(bucket: str, key: str) -> Iterator[ReadAt]:
    def read_at(offset: int, size: int) -> bytes:
        try:
            answer = client.get_object(Bucket=bucket, Key=key, Range=f"bytes={offset}-{offset + size - 1}")
            with answer["Body"] as body:
                return bytes(body.read(size))
        except (BotoCoreError, ClientError) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
            if code == "InvalidRange":
                return b""
            hint = "; no AWS credentials were found" if anonymous and code == "AccessDenied" else ""
            raise SourceError(f"cannot read s3://{bucket}/{key}: {error}{hint}") from None

    config = Config(connect_timeout=_SECONDS, read_timeout=_SECONDS, retries={"max_attempts": 2})
    try:
        with _LOCK:
            # A public bucket needs none, but boto3 sends no unsigned request unless it is told to.
            if anonymous := _session().get_credentials() is None:
                config = config.merge(Config(signature_version=UNSIGNED))
            client = _session().client("s3", config=config)
    except (BotoCoreError, ClientError, ValueError) as error:  # ValueError: a malformed AWS_ENDPOINT_URL
        raise SourceError(f"cannot read s3://{bucket}/{key}: {error}") from None
    with closing(client):
        yield read_at
