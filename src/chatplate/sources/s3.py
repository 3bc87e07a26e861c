"""`s3://bucket/key`, with the usual AWS settings. Of a GGUF, only the header is fetched."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from threading import Lock
from typing import Any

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
    import boto3

    return boto3.session.Session()


@contextmanager
def _open(bucket: str, key: str) -> Iterator[ReadAt]:
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    def read_at(offset: int, size: int) -> bytes:
        try:
            answer = client.get_object(Bucket=bucket, Key=key, Range=f"bytes={offset}-{offset + size - 1}")
        except ClientError as error:
            if error.response["Error"]["Code"] == "InvalidRange":
                return b""
            raise
        with answer["Body"] as body:
            return bytes(body.read(size))

    try:
        with _LOCK:
            patience = Config(connect_timeout=_SECONDS, read_timeout=_SECONDS, retries={"max_attempts": 2})
            client = _session().client("s3", config=patience)
        try:
            yield read_at
        finally:
            client.close()
    except (BotoCoreError, ClientError, ValueError) as error:
        raise SourceError(f"cannot read s3://{bucket}/{key}: {error}") from None
