"""What a tenant's spec may make the controller read."""

from collections.abc import Iterable
from urllib.parse import unquote

from chatplate.errors import SourceError

_SCHEMES = ("s3://", "hf://")


class Policy:
    def __init__(self, prefixes: Iterable[str]) -> None:
        """A prefix ends at a `/`, so s3://a does not allow s3://ab."""
        self._prefixes = tuple(prefix if prefix.endswith("/") else f"{prefix}/" for prefix in prefixes)
        for prefix in self._prefixes:
            if not prefix.startswith(_SCHEMES):
                raise SourceError(f"--allow takes a prefix that starts with s3:// or hf://, not {prefix}")

    def check(self, url: str) -> None:
        climbs = ".." in unquote(url).replace("@", "/").split("/")
        forms = (f"{url}/", url.replace("@", "/", 1)) if url.startswith("hf://") else (f"{url}/",)
        if climbs or not any(form.startswith(self._prefixes) for form in forms):
            raise SourceError(f"{url:.200} is not among the places that the operator allows, with --allow")
